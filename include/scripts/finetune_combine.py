"""Each ticket's influence on itself: its squared gradients, summed with the checkpoints' learning rates."""

import argparse
import json
from pathlib import Path

import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=Path, nargs="+", required=True)
    parser.add_argument("--weights", type=float, nargs="+", required=True)
    for name in ("--run", "--data", "--out"):
        parser.add_argument(name, type=Path, required=True)
    args = parser.parse_args()
    squares = [np.square(np.load(folder / "gradients.npy")).sum(axis=1) for folder in args.features]
    influence = np.array(args.weights) @ np.stack(squares)
    wrong = np.array([row["wrong"] for row in json.loads((args.data / "train.json").read_text())])
    suspects = np.argsort(-influence)[: wrong.sum()]
    metrics = json.loads((args.run / "metrics.json").read_text())
    metrics["wrong_labels_found"] = float(wrong[suspects].mean())
    (args.out / "influence.json").write_text(json.dumps(influence.tolist()))
    (args.out / "metrics.json").write_text(json.dumps(metrics))
    print(metrics)


if __name__ == "__main__":
    main()
