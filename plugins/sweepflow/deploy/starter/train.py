"""Fits a line by gradient descent. Put your own training in its place."""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()

    random.seed(options.seed)
    points = [(x, 3 * x + random.gauss(0, 0.1)) for x in (random.gauss(0, 1) for _ in range(200))]
    slope, losses = 0.0, []
    for epoch in range(1, options.epochs + 1):
        slope -= options.lr * fmean(2 * (slope * x - y) * x for x, y in points)
        losses.append(fmean((slope * x - y) ** 2 for x, y in points))
        print(f"epoch {epoch}: loss {losses[-1]:.4f}")

    # `sweepflow report` reads this file. A list is a curve, and its last value is the result.
    (options.out / "metrics.json").write_text(json.dumps({"loss": losses}))


if __name__ == "__main__":
    main()
