"""Split and scale the handwritten digits that scikit-learn ships (Alpaydin and Kaynak, UCI, 1998)."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out

    images, labels = load_digits(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(images / 16, labels, random_state=0, stratify=labels)
    np.savez(out / "digits.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    print(f"{len(x_train)} images to train on, {len(x_test)} to test on")


if __name__ == "__main__":
    main()
