"""Train a small neural network on the digits, with a checkpoint after every epoch."""

import argparse
import json
import pickle
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

CHECKPOINTS_KEPT = 2


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--layers", type=int, nargs="+", required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--resume", type=Path)
    return parser.parse_args()


def main() -> None:
    args = parse()
    data = dict(np.load(args.data))
    # The model carries its optimiser and its random state, so a resumed run ends exactly as an unbroken one.
    state = np.random.RandomState(args.seed)
    done, model = 0, MLPClassifier(args.layers, learning_rate_init=args.lr, batch_size=64, random_state=state)
    if args.resume:
        done, model = pickle.loads(args.resume.read_bytes())
        print(f"resuming after epoch {done}")

    for epoch in range(done + 1, args.epochs + 1):
        model.partial_fit(data["x_train"], data["y_train"], classes=np.arange(10))
        (args.out / f"checkpoint-{epoch}.pkl").write_bytes(pickle.dumps((epoch, model)))
        (args.out / f"checkpoint-{epoch - CHECKPOINTS_KEPT}.pkl").unlink(missing_ok=True)
        print(f"epoch {epoch}: training loss {model.loss_:.4f}")

    metrics = {
        "accuracy": model.score(data["x_test"], data["y_test"]),
        "loss": log_loss(data["y_test"], model.predict_proba(data["x_test"])),
    }
    (args.out / "model.pkl").write_bytes(pickle.dumps(model))
    (args.out / "settings.json").write_text(json.dumps({"layers": args.layers, "lr": args.lr}))
    (args.out / "metrics.json").write_text(json.dumps(metrics))
    print(f"test accuracy {metrics['accuracy']:.3f}")


if __name__ == "__main__":
    main()
