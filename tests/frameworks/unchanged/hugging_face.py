from pathlib import Path

from task import DATA, EPOCHS, Line, args, validate
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

settings = TrainingArguments(
    output_dir=f"{args.out}/model",
    use_cpu=True,
    learning_rate=args.lr,
    num_train_epochs=EPOCHS,
    per_device_train_batch_size=4,
    eval_strategy="epoch",
    logging_steps=2,
    prediction_loss_only=True,
)
model = Line()
last = get_last_checkpoint(settings.output_dir) if Path(settings.output_dir).is_dir() else None
Trainer(model, settings, train_dataset=DATA, eval_dataset=DATA).train(last)
print("\nexpected", validate(model))
