"""A model, tokenizer or LoRA adapter that an older stack saved means the same on a newer one.

There is no reference. A case passes whenever it runs, and its trace is compared with that of the
other stack. With --model, the user's architecture, shrunk, and their tokenizer replace all others.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Case, Reads, Title, models, settings
from harness.architectures import among
from harness.cases import SavedCase
from harness.libraries.peft import saved_adapter
from harness.libraries.transformers import (
    config_options,
    saved_head,
    saved_model,
    saved_settings,
    saved_tokenizer,
)
from harness.libraries.transformers.heads import COMMON, HEADS

TITLE = Title("a saved model or tokenizer that is loaded again")


@dataclass(frozen=True)
class Model(SavedCase):
    architecture: str
    option: str = ""

    needs = ("torch", "transformers")
    reads = Reads()
    quantities = saved_model.QUANTITIES

    def save(self, folder: Path) -> None:
        if settings.MODEL:
            saved_model.save(folder, models.users_config())
        elif self.option:
            saved_model.save(folder, config_options.fields(self.architecture, self.option))
        else:
            saved_model.save_default(folder, self.architecture)

    def load(self, folder: Path, device: str) -> saved_model.Loaded:
        return saved_model.load(folder, device)

    def nudge(self, loaded: saved_model.Loaded) -> None:
        saved_model.nudge(loaded.model, loaded.eager)


@dataclass(frozen=True)
class Outputs(Model):
    """What a model returns only on request."""

    reads = Reads()
    quantities = saved_model.OPTIONAL_OUTPUTS

    def save(self, folder: Path) -> None:
        Model(self.architecture).save(folder)


@dataclass(frozen=True)
class Generation(Model):
    """The settings that are saved beside a model. `option` is one of saved_settings.GENERATION."""

    reads = Reads()
    quantities = saved_settings.OF_GENERATION

    def save(self, folder: Path) -> None:
        Model(self.architecture).save(folder)
        saved_settings.save_generation(folder, self.option)


@dataclass(frozen=True)
class OtherHead(SavedCase):
    """An encoder, an encoder-decoder or a vision-language model."""

    architecture: str
    head: str

    needs = ("torch", "transformers")
    reads = Reads()

    @property
    def quantities(self) -> Mapping[str, Callable[[Any, str], Any]]:
        return saved_head.quantities(self.head)

    def save(self, folder: Path) -> None:
        saved_head.save(folder, self.architecture, self.head)

    def load(self, folder: Path, device: str) -> saved_head.Loaded:
        return saved_head.load(folder, self.head, device)

    def nudge(self, loaded: saved_head.Loaded) -> None:
        saved_model.nudge(loaded.model)


@dataclass(frozen=True)
class Processor(SavedCase):
    what: str
    kind: str

    needs = ("torch", "transformers", "pillow")
    reads = Reads()
    quantities = {"model input": saved_settings.processed}

    def save(self, folder: Path) -> None:
        saved_settings.save_processor(folder, self.kind, settings.MODEL)

    def load(self, folder: Path, device: str) -> Any:
        return saved_settings.load_processor(folder)


@dataclass(frozen=True)
class Tokenizer(SavedCase):
    what: str
    kind: str

    needs = ("torch", "transformers")
    reads = Reads()
    quantities = saved_tokenizer.QUANTITIES
    exact = True

    def save(self, folder: Path) -> None:
        if settings.MODEL:
            saved_tokenizer.copy_from(folder, Path(settings.MODEL))
        else:
            saved_tokenizer.save(folder, self.kind)

    def load(self, folder: Path, device: str) -> Any:
        return saved_tokenizer.load(folder)


@dataclass(frozen=True)
class Adapter(SavedCase):
    what: str
    architecture: str
    option: str = ""

    needs = ("torch", "transformers", "accelerate", "peft")
    reads = Reads()
    quantities = saved_adapter.QUANTITIES

    def save(self, folder: Path) -> None:
        Model(self.architecture).save(folder / "base")
        saved_adapter.save(folder / "adapter", folder / "base", self.option)

    def load(self, folder: Path, device: str) -> saved_model.Loaded:
        return saved_adapter.load(folder / "adapter", folder / "base", device)

    def nudge(self, loaded: saved_model.Loaded) -> None:
        saved_model.nudge(loaded.model, loaded.eager)


def discover() -> list[Case]:
    """Return a case for each architecture of the stack that predicts tokens."""
    if settings.MODEL:
        return []
    return [
        *(Model(name) for name in HEADS["causal"].architectures()),
        *(OtherHead(name, head) for head in OF_TOKENS for name in HEADS[head].architectures()),
    ]


OF_TOKENS = ["masked", "seq2seq", "image_to_text"]
OTHER_HEADS = [OtherHead(name, h) for h in [*OF_TOKENS, "classes"] for name in among(COMMON[h])]
OUTPUTS = [Outputs(name, "outputs") for name in among(["llama", "mixtral"])]
GENERATION = [Generation(among(["llama"])[0], name) for name in saved_settings.GENERATION]
PROCESSORS = [Processor("processor", kind) for kind in among(saved_settings.PROCESSORS)]
QUICK = [
    *(Model(name) for name in among(["llama", "qwen2", "mistral", "gemma2", "gpt2"])),
    *(Tokenizer("tokenizer", kind) for kind in among(["byte_level"])),
    *(Adapter("lora", name) for name in among(["llama"])),
]
FULL = [*QUICK, *OTHER_HEADS, *OUTPUTS, *GENERATION, *PROCESSORS]
if not settings.MODEL:
    FULL += [Model(name, option) for name, option in config_options.OPTIONS]
    FULL += [Tokenizer("tokenizer", kind) for kind in saved_tokenizer.KINDS]
    FULL += [Adapter("lora", name) for name in ("gpt2", "gemma2", "mixtral")]
    FULL += [Adapter("lora", "llama", option) for option in saved_adapter.OPTIONS]
ON_CHANGE = {
    "transformers/models/*": [*OTHER_HEADS, *OUTPUTS],
    "transformers/generation/*": GENERATION,
    "transformers/*processing*": PROCESSORS,
    "PIL/*": PROCESSORS,
}
