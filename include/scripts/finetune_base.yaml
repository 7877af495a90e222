# What all runs of finetune.yaml share: fields of the Trainer's TrainingArguments.
lr_scheduler_type: linear
weight_decay: 1e-2
per_device_eval_batch_size: 64
save_strategy: epoch
eval_strategy: epoch
logging_strategy: epoch
dataloader_pin_memory: false
disable_tqdm: true
report_to: none
