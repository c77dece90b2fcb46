"""Trains a small Llama in bf16 in a usual way: healthy.py WAY. It needs no driftbisect."""

import os
import sys

import tokenizers
import torch
import torch.distributed as dist
import transformers

WAY = sys.argv[1]
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ON_A_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_A_GPU else "cpu"
WORDS = ["<pad>", "<eos>", "<unk>", *(f"w{number}" for number in range(61))]
SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 37, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": 1}
ARGUMENTS = {"output_dir": "output", "use_cpu": not ON_A_GPU, "bf16": True, "report_to": []}
ARGUMENTS |= {"max_steps": 6, "warmup_steps": 1, "learning_rate": 1e-3, "weight_decay": 0.01}
ARGUMENTS |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "save_steps": 5}


def llama():
    config = transformers.LlamaConfig(**SIZES, tie_word_embeddings=True)
    return transformers.LlamaForCausalLM(config)


def rows():
    draw = torch.Generator().manual_seed(1)
    tokens = torch.randint(3, 64, (64, 16), generator=draw)
    lengths = torch.randint(8, 17, (64, 1), generator=draw)
    labels = tokens.masked_fill(torch.arange(16) >= lengths, -100)
    return [{"input_ids": one, "labels": other} for one, other in zip(tokens, labels, strict=True)]


def tokenizer():
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token="<unk>")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "eos_token": "<eos>", "unk_token": "<unk>"}
    names = ["input_ids", "attention_mask"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, model_input_names=names, **special
    )


def under_trainer():
    model = llama()
    if WAY == "lora":
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_dropout=0.1))
    elif WAY == "experts":
        config = transformers.MixtralConfig(
            **SIZES | {"intermediate_size": 32}, output_router_logits=True
        )
        model = transformers.MixtralForCausalLM(config)
    more = {
        "eval_strategy": "steps",
        "eval_steps": 4,
        "ddp_find_unused_parameters": WAY == "experts",
    }
    arguments = transformers.TrainingArguments(**ARGUMENTS, **more, prediction_loss_only=True)
    transformers.Trainer(model, arguments, train_dataset=rows(), eval_dataset=rows()[:8]).train()


def under_trl():
    import datasets
    import trl

    llama().save_pretrained(f"start-{RANK}")
    texts = [" ".join(WORDS[token] for token in row["input_ids"]) for row in rows()]
    data = [{"prompt": t[:15], "chosen": t[15:40], "rejected": t[40:]} for t in texts]
    common = {"train_dataset": datasets.Dataset.from_list(data), "processing_class": tokenizer()}
    if WAY == "dpo":
        trl.DPOTrainer(f"start-{RANK}", args=trl.DPOConfig(**ARGUMENTS), **common).train()
        return

    def reward(completions, **_):
        return [float(text.count("1")) for text in completions]

    arguments = trl.GRPOConfig(**ARGUMENTS, num_generations=2, max_completion_length=6)
    trl.GRPOTrainer(f"start-{RANK}", reward, arguments, **common).train()


def under_deepspeed():
    """As in zero2-fp16. In fp16, the first steps overflow."""
    import deepspeed

    deepspeed.accelerator.get_accelerator().is_fp16_supported = lambda: True
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    stage, _, dtype = WAY.removeprefix("zero").partition("-")
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": int(stage), "reduce_bucket_size": 5000},
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-3, "torch_adam": not ON_A_GPU}},
        "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 3, "warmup_max_lr": 1e-3}},
    }
    config |= (
        {"fp16": {"enabled": True, "initial_scale_power": 20, "hysteresis": 1}}
        if dtype == "fp16"
        else {}
    )
    config |= {"bf16": {"enabled": True}} if not dtype else {}
    model = llama()
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[
        0
    ]
    for batch in batches(28 if dtype == "fp16" else 12):
        engine.backward(engine(**batch).loss)
        engine.step()


def by_hand():
    from torch.distributed import fsdp

    model = llama().to(DEVICE)
    if WAY == "fsdp2":
        policy = fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32)
        for part in [*model.model.layers, model]:
            fsdp.fully_shard(part, mp_policy=policy)
    elif WAY == "fsdp1":
        device = torch.device(DEVICE, 0) if ON_A_GPU else torch.device("cpu")
        model = fsdp.FullyShardedDataParallel(model, device_id=device, use_orig_params=True)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    scaler = torch.amp.GradScaler(DEVICE, 2.0**20, enabled=WAY == "ddp-fp16")
    for number, batch in enumerate(batches(28), start=1):
        with torch.autocast(DEVICE, torch.float16, enabled=WAY == "ddp-fp16"):
            loss = model(**batch).loss
        scaler.scale(loss / 2).backward()
        if number % 2 == 0:
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()


def batches(count):
    loader = torch.utils.data.DataLoader(rows()[RANK::RANKS] * 2, batch_size=2)
    for _, batch in zip(range(count), loader, strict=False):
        yield {"use_cache": False, **{name: tensor.to(DEVICE) for name, tensor in batch.items()}}


transformers.set_seed(0)
if WAY in ("trainer", "lora", "experts"):
    under_trainer()
elif WAY in ("dpo", "grpo"):
    under_trl()
else:
    dist.init_process_group("nccl" if ON_A_GPU else "gloo")
    under_deepspeed() if WAY.startswith("zero") else by_hand()
