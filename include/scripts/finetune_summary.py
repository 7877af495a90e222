"""Each method's mean over its seeds."""

import argparse
import json
from pathlib import Path
from statistics import mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("jobs", type=json.loads, help="the combine jobs, each with its id, dir and axes")
    args = parser.parse_args()
    results: dict[str, list[dict[str, float]]] = {}
    missing = []
    for job in args.jobs:
        if (file := Path(job["dir"], "metrics.json")).exists():
            results.setdefault(job["axes"]["method"], []).append(json.loads(file.read_text()))
        else:
            missing.append(f"no result from {job['id']}")
    lines = [f"{'method':<10}  seeds  accuracy  wrong labels found"]
    for method, runs in results.items():
        accuracy, found = (mean(run[name] for run in runs) for name in ("accuracy", "wrong_labels_found"))
        lines.append(f"{method:<10}  {len(runs):>5}  {accuracy:>8.1%}  {found:>18.1%}")
    text = "\n".join(lines + missing)
    (args.out / "summary.txt").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
