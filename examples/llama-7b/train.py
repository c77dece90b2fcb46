"""Fine-tunes a 7B Llama on rows of tokens. It knows nothing of driftbisect."""

from dataclasses import dataclass

import torch
from transformers import AutoModelForCausalLM, HfArgumentParser, Trainer, TrainingArguments


@dataclass
class JobArguments:
    model: str
    max_length: int = 4096


class Rows(torch.utils.data.Dataset):
    """Stands in for a tokenized corpus. Each row counts upwards, and only its end has labels."""

    def __init__(self, count, length):
        self.count, self.length = count, length

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        tokens = 3 + (index + (1 + index % 7) * torch.arange(self.length)) % 30_000
        labels = tokens.clone()
        labels[: self.length * (index % 5) // 8] = -100
        return {"input_ids": tokens, "labels": labels}


def main():
    job, arguments = HfArgumentParser(
        (JobArguments, TrainingArguments)
    ).parse_args_into_dataclasses()
    model = AutoModelForCausalLM.from_pretrained(
        job.model, torch_dtype=torch.bfloat16, attn_implementation="flash_attention_2"
    )
    train, held_out = Rows(1_000_000, job.max_length), Rows(2_000, job.max_length)
    trainer = Trainer(model, arguments, train_dataset=train, eval_dataset=held_out)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
