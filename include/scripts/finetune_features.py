"""Each training ticket's gradient with respect to the classifier's weights, at one checkpoint."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BATCH = 64


def checkpoint_of(run: Path, epoch: int) -> Path:
    for state in run.glob("checkpoint-*/trainer_state.json"):
        if round(json.loads(state.read_text())["epoch"]) == epoch + 1:
            return state.parent
    raise SystemExit(f"{run} has no checkpoint from the end of epoch {epoch}")


def model_at(checkpoint: Path, labels: int) -> Any:
    if not (checkpoint / "adapter_config.json").exists():
        return AutoModelForSequenceClassification.from_pretrained(checkpoint)
    from peft import AutoPeftModelForSequenceClassification

    adapted = AutoPeftModelForSequenceClassification.from_pretrained(checkpoint, num_labels=labels)
    return adapted.merge_and_unload()


def gradients(model: Any, tokenizer: Any, rows: list[dict[str, Any]]) -> Any:
    """For a linear layer under cross-entropy, that is the error times the input: no backward pass."""
    inputs = []
    hook = model.classifier.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    batch = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt").to(model.device)
    with torch.no_grad():
        errors = model(**batch).logits.softmax(-1)
    hook.remove()
    errors[range(len(rows)), [row["label"] for row in rows]] -= 1
    return torch.einsum("nc,nh->nch", errors, inputs[0]).flatten(1).cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epoch", type=int, required=True)
    for name in ("--run", "--data", "--out"):
        parser.add_argument(name, type=Path, required=True)
    args = parser.parse_args()
    rows = json.loads((args.data / "train.json").read_text())
    checkpoint = checkpoint_of(args.run, args.epoch)
    model = model_at(checkpoint, labels=len({row["label"] for row in rows}))
    model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    found = np.concatenate(
        [gradients(model, tokenizer, rows[i : i + BATCH]) for i in range(0, len(rows), BATCH)]
    )
    np.save(args.out / "gradients.npy", found)
    print(f"{checkpoint.name}: {found.shape[0]} gradients of {found.shape[1]} numbers")


if __name__ == "__main__":
    main()
