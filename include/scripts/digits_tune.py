"""Train a neural network on randomly shifted, noisy digits. It knows nothing of the search that runs it."""

import argparse
import json
import pickle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

HELD_OUT = 300
# Of each image, in each epoch.
COPIES = 12


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--decay", type=float, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--resume", type=Path)
    parser.add_argument("--final", action="store_true", help="hold no images out, and test at the end")
    return parser.parse_args()


def distorted(images: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """Return the images with noise, all moved by up to a pixel in each direction."""
    padded = np.pad(images.reshape(-1, 8, 8), ((0, 0), (1, 1), (1, 1)))
    top, left = rng.integers(3, size=2)
    return padded[:, top : top + 8, left : left + 8].reshape(-1, 64) + rng.normal(0, 0.1, images.shape)


def main() -> None:
    args = parse()
    data = dict(np.load(args.data))
    cut = 0 if args.final else HELD_OUT
    images, labels = data["x_train"][cut:], data["y_train"][cut:]
    state = np.random.RandomState(args.seed)
    done = 0
    model = MLPClassifier((256, 128), learning_rate_init=args.lr, alpha=args.decay, random_state=state)
    if args.resume:
        done, model = pickle.loads(args.resume.read_bytes())
        print(f"resuming after epoch {done}")

    for epoch in range(done + 1, args.epochs + 1):
        rng = np.random.default_rng([args.seed, epoch])
        copies = np.concatenate([distorted(images, rng) for _ in range(COPIES)])
        model.partial_fit(copies, np.tile(labels, COPIES), classes=np.arange(10))
        if args.final:
            print(f"epoch {epoch} training loss {model.loss_:.4f}")
        else:
            loss = log_loss(data["y_train"][:cut], model.predict_proba(data["x_train"][:cut]))
            print(f"epoch {epoch} val {loss:.4f}")
        # Under another name first, since a stop may come at any moment.
        (args.out / "saving").write_bytes(pickle.dumps((epoch, model)))
        (args.out / "saving").replace(args.out / f"checkpoint-{epoch}.pkl")
        (args.out / f"checkpoint-{epoch - 2}.pkl").unlink(missing_ok=True)

    (args.out / "model.pkl").write_bytes(pickle.dumps(model))
    if args.final:
        accuracy = model.score(data["x_test"], data["y_test"])
        (args.out / "metrics.json").write_text(json.dumps({"test_accuracy": accuracy}))
        print(f"test accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
