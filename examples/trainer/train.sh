#!/bin/sh
# Two ranks, with accumulation. For ZeRO-2: sh train.sh --deepspeed zero2.json
exec torchrun --nproc_per_node 2 train.py \
  --output_dir output --save_strategy no --report_to none \
  --max_steps 12 --logging_steps 1 --learning_rate 3e-3 \
  --per_device_train_batch_size 4 --gradient_accumulation_steps 4 "$@"
