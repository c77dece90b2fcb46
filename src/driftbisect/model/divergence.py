"""Where two traced runs of the user's command first part."""

from typing import Literal

from pydantic import BaseModel

from driftbisect.util.redact import clean

Phase = Literal["data", "init", "forward", "backward", "update", "save"]
_PLACES = {
    "data": "the data",
    "init": "the initial weights",
    "forward": "the forward pass",
    "backward": "the backward pass",
    "update": "the update",
    "save": "what is saved",
}


class Cell(BaseModel):
    """The widest gap between the two runs in one module, step and phase."""

    # Empty for what belongs to no single module, such as the data or a flat shard.
    module: str
    step: int
    phase: Phase
    # Relative to the tensor's size. None stands for infinity, as where token ids differ.
    size: float | None
    over_limit: bool


class Divergence(BaseModel):
    # Counted from 1.
    step: int
    phase: Phase
    module: str | None
    rank: int
    # What differs, as in "gradient of lm_head.weight".
    tensor: str
    # What was compared before that, and agreed.
    equal_before: list[str]
    cells: list[Cell] = []

    def __str__(self) -> str:
        module = f", in {self.module}" if self.module else ""
        rank = f" on rank {self.rank}" if self.rank else ""
        text = (
            f"runs part at step {self.step} in {_PLACES[self.phase]}{module}: {self.tensor}{rank}"
        )
        if self.equal_before:
            text += f". Equal before that: {', '.join(self.equal_before)}"
        return clean(text)
