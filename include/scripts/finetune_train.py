"""Fine-tune with the Trainer. Its one argument is the config file that sweepflow has rendered."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)


@dataclass
class Task:
    model: str
    data: str
    # With no rank, the encoder's top layer is trained in place of adapters.
    lora_rank: int = 0
    lora_modules: list[str] = field(default_factory=list)


def examples(file: Path, tokenizer: Any) -> list[dict[str, Any]]:
    return [{**tokenizer(row["text"]), "label": row["label"]} for row in json.loads(file.read_text())]


def trainable(task: Task, labels: int) -> Any:
    model = AutoModelForSequenceClassification.from_pretrained(task.model, num_labels=labels)
    if task.lora_rank:
        from peft import LoraConfig, get_peft_model

        config = LoraConfig(task_type="SEQ_CLS", r=task.lora_rank, target_modules=task.lora_modules)
        return get_peft_model(model, config)
    top = f".layer.{model.config.num_hidden_layers - 1}."
    for name, weights in model.base_model.named_parameters():
        weights.requires_grad = top in name or name.startswith("pooler")
    return model


def main() -> None:
    task, arguments = HfArgumentParser((Task, TrainingArguments)).parse_yaml_file(sys.argv[1])
    set_seed(arguments.seed)
    tokenizer = AutoTokenizer.from_pretrained(task.model)
    train, test = (examples(Path(task.data, f"{name}.json"), tokenizer) for name in ("train", "test"))
    out = Path(arguments.output_dir)

    def evaluate(result: Any) -> dict[str, float]:
        metrics = {"accuracy": float((result.predictions.argmax(-1) == result.label_ids).mean())}
        for folder in (out / "eval_results" / f"epoch-{round(trainer.state.epoch) - 1}", out):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "metrics.json").write_text(json.dumps(metrics))
        return metrics

    trainer = Trainer(
        trainable(task, labels=len({row["label"] for row in train})),
        arguments,
        train_dataset=train,
        eval_dataset=test,
        processing_class=tokenizer,
        compute_metrics=evaluate,
    )
    print(f"starting from {arguments.resume_from_checkpoint or task.model}")
    trainer.train(resume_from_checkpoint=arguments.resume_from_checkpoint)
    trainer.save_state()


if __name__ == "__main__":
    main()
