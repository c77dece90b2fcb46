#!/bin/sh
# Eight GPUs, with bf16, FlashAttention and ZeRO-2.
exec torchrun --nproc_per_node 8 train.py --model model --output_dir output \
  --deepspeed zero2.json --bf16 true --tf32 true --gradient_checkpointing true \
  --per_device_train_batch_size 4 --gradient_accumulation_steps 8 --num_train_epochs 3 \
  --learning_rate 2e-5 --weight_decay 0.1 --warmup_steps 500 --lr_scheduler_type cosine \
  --eval_strategy steps --eval_steps 1000 --save_steps 1000 --logging_steps 10 "$@"
