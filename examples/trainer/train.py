"""Trains a small Llama to continue arithmetic sequences. It knows nothing of driftbisect."""

from dataclasses import dataclass

import torch
from sequences import VOCABULARY, Sequences
from transformers import (
    HfArgumentParser,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainingArguments,
    set_seed,
)


@dataclass
class ModelArguments:
    hidden_size: int = 64
    layers: int = 2


def main():
    parser = HfArgumentParser((ModelArguments, TrainingArguments))
    shape, arguments = parser.parse_args_into_dataclasses()
    set_seed(arguments.seed)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=shape.hidden_size,
        intermediate_size=2 * shape.hidden_size,
        num_hidden_layers=shape.layers,
        num_attention_heads=4,
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.learning_rate)
    Trainer(model, arguments, train_dataset=Sequences(), optimizers=(optimizer, None)).train()


if __name__ == "__main__":
    main()
