"""Average the test accuracy over seeds, and name the runs that have none."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import mean, stdev


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("runs", type=Path, nargs="*")
    args = parser.parse_args()

    accuracies, missing = defaultdict(list), []
    for run in args.runs:
        try:
            settings, metrics = (
                json.loads((run / f"{name}.json").read_text()) for name in ("settings", "metrics")
            )
        except (OSError, ValueError):
            missing.append(run.name)
        else:
            accuracies[str(settings["layers"]), settings["lr"]].append(metrics["accuracy"])

    lines = [f"{'layers':<10} {'lr':<6} seeds  test accuracy"]
    for (layers, lr), values in sorted(accuracies.items(), key=lambda item: -mean(item[1])):
        spread = f" ± {stdev(values):.3f}" if len(values) > 1 else ""
        lines.append(f"{layers:<10} {lr:<6} {len(values):>5}  {mean(values):.3f}{spread}")
    if missing:
        lines.append(f"no result: {', '.join(missing)}")
    (args.out / "summary.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
