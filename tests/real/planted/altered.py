"""Cases of drift, each loaded as a stack with one small change would load it.

All save the same files, so each can be compared with the case that changes nothing.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from _bundled.drift import Adapter, Model, Tokenizer

from harness.cases import SavedCase
from harness.stack import torch


def edit(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def lost_weight(folder):
    from safetensors.torch import load_file, save_file

    weights = load_file(folder / "model.safetensors")
    del weights["model.layers.1.self_attn.v_proj.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def scaled_gradient(loaded):
    loaded.model.model.layers[0].self_attn.k_proj.weight.register_hook(lambda grad: 1.01 * grad)


def shifted_when_cached(loaded):
    def shift(module, arguments, options):
        if options["input_ids"].shape[1] == 1:
            options["position_ids"] = options["position_ids"] + 1

    loaded.model.register_forward_pre_hook(shift, with_kwargs=True)


def visible_padding(loaded):
    def unmask(module, arguments, options):
        options["attention_mask"] = None

    loaded.eager.register_forward_pre_hook(unmask, with_kwargs=True)


def fused_and_renamed(loaded):
    """Harmless: one matrix in place of two, which also sums in float64."""

    class Fused(torch.nn.Module):
        def __init__(self, mlp):
            super().__init__()
            self.both = torch.nn.Parameter(torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]))
            self.out = mlp.down_proj

        def forward(self, states):
            gate, up = (states.double() @ self.both.double().T).float().chunk(2, -1)
            return self.out(torch.nn.functional.silu(gate) * up)

    for layer in loaded.model.model.layers:
        layer.mlp = Fused(layer.mlp)


def nothing_merged(loaded):
    type(loaded.model.base_model).merge_and_unload = lambda tuner: tuner.unload()


def stripped_text(tokenizer):
    from tokenizers.normalizers import Strip

    tokenizer.backend_tokenizer.normalizer = Strip()


IN_THE_FILES = {
    "lost_weight": lost_weight,
    "ignored_scaling": lambda folder: edit(folder / "config.json", rope_scaling=None),
    "wider_window": lambda folder: edit(folder / "config.json", sliding_window=9),
    "other_alpha": lambda folder: edit(folder / "adapter/adapter_config.json", lora_alpha=8.01),
}
CASES = {
    "llama": (
        Model("llama"),
        "lost_weight scaled_gradient shifted_when_cached visible_padding fused_and_renamed",
    ),
    "dynamic": (Model("llama", "dynamic"), "ignored_scaling"),
    "mistral": (Model("mistral"), "wider_window"),
    "adapter": (Adapter("lora", "llama"), "other_alpha nothing_merged"),
    "tokenizer": (Tokenizer("tokenizer", "byte_level"), "stripped_text"),
}


@dataclass(frozen=True)
class Altered(SavedCase):
    what: str
    change: str

    @property
    def case(self):
        return CASES[self.what][0]

    needs = property(lambda self: self.case.needs)
    exact = property(lambda self: self.case.exact)
    quantities = property(lambda self: self.case.quantities)

    def save(self, folder):
        self.case.save(folder)

    def load(self, folder, device):
        if self.change in IN_THE_FILES:
            shutil.rmtree("copy", ignore_errors=True)
            folder = Path(shutil.copytree(folder, "copy"))
            IN_THE_FILES[self.change](folder)
        loaded = self.case.load(folder, device)
        if self.change not in ("none", *IN_THE_FILES):
            globals()[self.change](loaded)
        return loaded

    def nudge(self, loaded):
        self.case.nudge(loaded)


FULL = [
    Altered(what, change)
    for what, (_, changes) in CASES.items()
    for change in ["none", *changes.split()]
]
