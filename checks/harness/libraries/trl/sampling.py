"""Makes a trainer's model sample completions that were chosen in advance.

Left to chance, each release would draw other tokens, and no plain run could follow it.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping
from typing import Any

from ... import models, ranks
from ...cases import Skip
from ...stack import Tensor, dist, torch, transformers

Tokens = tuple[int, ...]


def dictate(trainer: Any, completions: Mapping[Tokens, list[list[int]]]) -> None:
    """Make generate() answer each prompt with its completions in turn, counted over all ranks.

    The real generate() still runs, and pads and stops as it would.
    """
    generate, answered = trainer.model.generate, collections.Counter[Tokens]()

    def choose(prompts: Tensor) -> list[list[int]]:
        own = [tuple(row[row != models.PAD].tolist()) for row in prompts]
        chosen = []
        for rank, asked in enumerate(ranks.gathered(own)):
            for prompt in asked:
                if rank == dist.get_rank():
                    group = completions[prompt]
                    chosen.append(group[answered[prompt] % len(group)])
                answered[prompt] += 1
        return chosen

    def dictated(*arguments: Any, **options: Any) -> Any:
        to_come: list[Any] = []

        def force(so_far: Tensor, logits: Tensor) -> Tensor:
            if not to_come:
                to_come.extend(map(iter, choose(so_far)))
            wanted = torch.tensor(
                [[next(row, models.PAD)] for row in to_come], device=logits.device
            )
            return torch.full_like(logits, -math.inf).scatter(1, wanted, 0.0)

        processors = transformers.LogitsProcessorList([force])
        return generate(*arguments, **options, logits_processor=processors)

    class Proof(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: Any, **__: Any) -> None:
            if not answered:
                raise Skip("the trainer does not sample through its model's generate()")

    trainer.model.generate = dictated
    trainer.add_callback(Proof())
