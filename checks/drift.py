"""A model, tokenizer or LoRA adapter that an older stack saved means the same on a newer one.

There is no reference. A case passes whenever it runs, and its trace is compared with that of the
other stack. With --model, the user's architecture, shrunk, and their tokenizer replace all others.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Case, Reads, Title, models, settings
from harness.architectures import among
from harness.cases import SavedCase
from harness.libraries.peft import saved_adapter
from harness.libraries.transformers import config_options, saved_model, saved_tokenizer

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
        saved_model.nudge(loaded)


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
        saved_model.nudge(loaded)


def discover() -> list[Case]:
    """Return a case for each causal architecture of the stack."""
    return [] if settings.MODEL else [Model(name) for name in saved_model.causal_architectures()]


QUICK = [
    *(Model(name) for name in among(["llama", "qwen2", "mistral", "gemma2", "gpt2"])),
    *(Tokenizer("tokenizer", kind) for kind in among(["byte_level"])),
    *(Adapter("lora", name) for name in among(["llama"])),
]
FULL = list(QUICK)
if not settings.MODEL:
    FULL += [Model(name, option) for name, option in config_options.OPTIONS]
    FULL += [Tokenizer("tokenizer", kind) for kind in saved_tokenizer.KINDS]
    FULL += [Adapter("lora", name) for name in ("gpt2", "gemma2", "mixtral")]
    FULL += [Adapter("lora", "llama", option) for option in saved_adapter.OPTIONS]
