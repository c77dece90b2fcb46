"""Says what went wrong in some cases, in words that need no knowledge of the checks."""

import re
from collections.abc import Sequence

from driftbisect.model import case_id
from driftbisect.model.result import Result
from driftbisect.workloads.command import exit_status

# What each check exercises.
_SUBJECTS = {
    "accelerator": "a training loop that accelerate prepared",
    "accumulation": "DeepSpeed's gradient accumulation",
    "attention": "a model's forward pass",
    "buffers": "a model's buffers under DeepSpeed",
    "checkpointing": "gradient checkpointing",
    "convergence": "a whole Trainer run",
    "dataloader": "a data loader that accelerate prepared",
    "ddp": "DistributedDataParallel",
    "dpo": "DPOTrainer",
    "drift": "a saved model or tokenizer that is loaded again",
    "evaluation": "evaluation",
    "fsdp": "FSDP training",
    "generate": "generate()",
    "grpo": "GRPOTrainer",
    "hybrid": "DeepSpeed's hybrid engine",
    "injection": "DeepSpeed's kernel injection",
    "lora": "LoRA training under DeepSpeed",
    "moe": "training a mixture of experts",
    "optimizers": "an optimizer that DeepSpeed's config names",
    "packing": "training on packed rows",
    "pipeline_stages": "pipeline parallelism",
    "resume": "resuming from a DeepSpeed checkpoint",
    "rlhf": "a PPO loop under DeepSpeed",
    "saving": "saving and loading a checkpoint",
    "schedules": "a learning rate schedule",
    "sequence_parallel": "sequence parallelism",
    "sft": "SFTTrainer",
    "stream": "an IterableDataset",
    "tensor_parallel": "DeepSpeed's AutoTP",
    "tokenizer": "tokenization",
    "trainer": "Trainer",
    "tuning": "a peft adapter",
    "zero": "DeepSpeed training",
    exit_status.CASE: "a training job",
}
_QUANTITIES = {
    "weights": "weight updates",
    "grad_norm": "gradient norm",
    "prefill": "logits",
    "decode": "logits",
    "rows_seen": "rows",
    "row_count": "number of rows",
    "starved_nodes": "share of rows for a node",
    "resuming": "rows after resuming",
}
# Each pattern matches a whole label. An empty replacement drops one that names the usual setting.
_LABELS = {
    r"accum1|ranks1|expert_ranks1|fp32|sgd|default|plain|table": "",
    r"stage0": "no ZeRO",
    r"stage(\d)|zero(\d)\.json": r"ZeRO-\1\2",
    r"accum\d+": "gradient accumulation",
    r"ranks\d+": "several ranks",
    r"resume\d*": "resuming",
    r"adamw": "AdamW",
    r"clip": "gradient clipping",
    r"offload": "optimizer offload",
}


def title(failure: Result, cases: Sequence[str]) -> str:
    """Describe a result of one of the cases, with what those of its check have in common."""
    check, *labels = case_id.labels(failure.case)
    siblings = [other for other in map(case_id.labels, cases) if other[0] == check]
    shared = [label for label in labels if all(label in other for other in siblings)]
    settings = ", ".join(filter(None, map(_in_words, shared)))
    subject = _SUBJECTS.get(check, check)
    return f"{_symptom(failure)} in {subject}" + (f" ({settings})" if settings else "")


def _symptom(result: Result) -> str:
    if result.outcome == "hang":
        return "A hang"
    if result.outcome == "crash":
        return f"A crash ({result.signature})"
    quantity, _, how = result.signature.rpartition(" ")
    if how == "off" and quantity != "metric":
        return f"Wrong {_QUANTITIES.get(quantity, quantity.replace('_', ' '))}"
    return "NaN or infinity" if how == "finite" else "Changed results"


def _in_words(label: str) -> str:
    for pattern, words in _LABELS.items():
        if match := re.fullmatch(pattern, label):
            return match.expand(words)
    return label if "." in label else label.replace("_", " ")  # a file keeps its name
