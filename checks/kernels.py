"""Fused kernels give plain PyTorch's outputs and gradients.

That holds for each operation and chunked loss of liger-kernel, for each model that it patches, and
on a GPU for FlashAttention.
"""

from __future__ import annotations

import contextlib
import importlib
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness import Case, Reads, Skip, Title, Trace, grid, models, settings, trace, training
from harness.architectures import among
from harness.failures import refusal_is_a_skip
from harness.libraries import configs
from harness.libraries.liger_kernel.chunked_losses import LOSSES
from harness.libraries.liger_kernel.formulas import OPERATIONS, WIDE, WIDTH, Arguments
from harness.libraries.transformers import heads, tiny_models
from harness.libraries.transformers.heads import HEADS
from harness.libraries.transformers.options import is_patched_by_liger
from harness.operations import Inputs
from harness.stack import Model, torch, transformers

TITLE = Title("a fused kernel")

LIGER = ("torch", "transformers", "liger-kernel")


def liger(module: str) -> Any:
    return importlib.import_module(f"liger_kernel.transformers.{module}")


def require_a_gpu(device: str) -> None:
    if device == "cpu":
        raise Skip("needs a GPU")


@contextlib.contextmanager
def where_it_can_run(dtype: str, device: str) -> Iterator[None]:
    """Skip the case if it is beyond Triton's interpreter, which runs the kernels on a CPU."""
    if dtype != "fp32":
        require_a_gpu(device)
    try:
        yield
    except Exception as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        in_a_kernel = any(file.endswith("triton/runtime/interpreter.py") for file in files)
        # Some operations count the processors of a GPU, and have no branch for another device.
        if in_a_kernel or (device == "cpu" and isinstance(error, UnboundLocalError)):
            raise Skip(f"Triton's interpreter cannot run it: {str(error)[:200]}") from error
        with refusal_is_a_skip():
            raise


@dataclass(frozen=True)
class Operation(Case):
    name: str
    dtype: str
    # One of the operation's options, or "strided" or "wide" for its tensors.
    option: str = ""

    needs = LIGER
    reads = Reads()

    def call(self, precision: str, device: str) -> tuple[Inputs, Arguments, dict[str, Any]]:
        if self.name not in OPERATIONS:
            raise Skip("the check has no formula for this operation")
        operation = OPERATIONS[self.name]
        made = Inputs(self.dtype, precision, device, strided=self.option == "strided")
        arguments = operation.arguments(made, WIDE if self.option == "wide" else WIDTH)
        return made, arguments, operation.options.get(self.option, {})

    def plain(self, precision: str, device: str) -> Trace:
        made, arguments, options = self.call(precision, device)
        return made.differentiate(OPERATIONS[self.name].formula(*arguments, **options))

    def subject(self, rank: int, device: str) -> Trace:
        made, arguments, options = self.call(self.dtype, device)
        fused = getattr(liger("functional"), f"liger_{self.name}")
        configs.require_options(fused, options)
        with where_it_can_run(self.dtype, device):
            return made.differentiate(fused(*arguments, **options))


@dataclass(frozen=True)
class ChunkedLoss(Case):
    name: str
    dtype: str
    option: str = ""

    needs = LIGER
    reads = Reads()

    @property
    def options(self) -> dict[str, Any]:
        return {**LOSSES[self.name].usual, **LOSSES[self.name].options.get(self.option, {})}

    def run(self, function: Callable[..., Any], precision: str, device: str) -> Trace:
        made = Inputs(self.dtype, precision, device)
        returned = function(*LOSSES[self.name].arguments(made, WIDTH))
        return made.differentiate(returned[0] if isinstance(returned, tuple) else returned)

    def plain(self, precision: str, device: str) -> Trace:
        return self.run(partial(LOSSES[self.name].formula, **self.options), precision, device)

    def subject(self, rank: int, device: str) -> Trace:
        losses = importlib.import_module("liger_kernel.chunked_loss")
        kind = getattr(losses, f"LigerFusedLinear{LOSSES[self.name].class_name}Loss")
        configs.require_options(kind, self.options)
        # For a CPU, compiling would take a minute.
        with refusal_is_a_skip():
            loss = kind(compiled=device != "cpu", **self.options)
        return self.run(loss, self.dtype, device)


@dataclass(frozen=True)
class Patched(Case):
    architecture: str
    # The kernels are applied to the model's "classes" before it is built, or to the "instance".
    patched: str
    dtype: str

    needs = LIGER
    reads = Reads()

    def model(self, precision: str, device: str) -> Model:
        architecture = tiny_models.fields_of(self.architecture)["model_type"]
        head = "causal" if architecture in HEADS["causal"].architectures() else "image_to_text"
        # Fused experts have no float64.
        options = {"experts_implementation": "eager"} if precision == "fp64" else {}
        model = HEADS[head].build(self.architecture, device, **options)
        for parameter in model.parameters():
            rounded = parameter.data.to(models.torch_dtype(self.dtype))
            parameter.data = rounded.to(models.torch_dtype(precision))
        return model

    def run(self, model: Model) -> Trace:
        inputs, labels = HEADS["causal"].batch(model)
        del inputs["attention_mask"]  # in float64, some models make NaN of a row that it hides
        loss = heads.call(training.without_dropout(model), {**inputs, **labels}).loss
        (0.7 * loss).backward()  # kernels take a shortcut where the gradient from above is 1
        return trace.of(loss=loss, gradients=training.gradients(model))

    def plain(self, precision: str, device: str) -> Trace:
        with tiny_models.skipping_what_does_not_shrink():
            return self.run(self.model(precision, device))

    def subject(self, rank: int, device: str) -> Trace:
        patches = liger("monkey_patch")
        architecture = tiny_models.fields_of(self.architecture)["model_type"]
        if architecture not in patches.MODEL_TYPE_TO_APPLY_LIGER_FN:
            raise Skip(f"this liger-kernel does not patch {architecture}")
        with where_it_can_run(self.dtype, device):
            if self.patched == "classes":
                patches._apply_liger_kernel(architecture)
            model = self.model(self.dtype, device)
            if self.patched == "instance":
                patches._apply_liger_kernel_to_instance(model)  # as Trainer does
            if not is_patched_by_liger(model):
                raise Skip("no module of the model was patched")
            return self.run(model)


@dataclass(frozen=True)
class Flash(Case):
    """Under FlashAttention, rows give together what they give apart under eager attention."""

    attention: str
    architecture: str  # some have a window, or cap their scores
    rows: str  # "padded" or "packed"
    dtype: str

    needs = ("torch", "transformers", "flash-attn")
    reads = Reads()

    def model(self, precision: str, device: str) -> Model:
        require_a_gpu(device)
        blueprint = models.Blueprint(self.architecture, 128, eager=True)
        return models.build(self.dtype, device, blueprint, precision)

    def texts(self, device: str) -> list[Any]:
        return [models.tokens(f"row of {n}", (n,), device) for n in (29, 2, 13)]

    def differentiated(self, model: Model, logits: Any) -> Trace:
        logits.float().logsumexp(-1).mean().backward()
        return trace.of(logits=logits, gradients=training.gradients(model))

    def plain(self, precision: str, device: str) -> Trace:
        model = self.model(precision, device)
        rows = [model(row[None], use_cache=False).logits[0] for row in self.texts(device)]
        return self.differentiated(model, torch.cat(rows))

    def subject(self, rank: int, device: str) -> Trace:
        self.model(self.dtype, device).save_pretrained("model")
        with refusal_is_a_skip():
            model = transformers.AutoModelForCausalLM.from_pretrained(
                "model",
                attn_implementation=self.attention,
                torch_dtype=models.torch_dtype(self.dtype),
            ).to(device)
        rows = self.texts(device)
        if self.rows == "packed":
            tokens = torch.cat(rows)[None]
            places = torch.cat([torch.arange(len(row), device=device) for row in rows])
            inputs = {"position_ids": places[None]}
        else:
            tokens = torch.nn.utils.rnn.pad_sequence(rows, True, models.PAD)
            inputs = {"attention_mask": (tokens != models.PAD).long()}
        logits = model(tokens, use_cache=False, **inputs).logits
        return self.differentiated(model, logits[tokens != models.PAD])


def discover() -> list[Case]:
    """Return a case for each operation of the stack's liger-kernel, and each model it patches."""
    try:
        functional, patches = liger("functional"), liger("monkey_patch")
    except Exception:
        return []  # the listed cases meet the same error, and report it
    names = [name for name in dir(functional) if name.startswith("liger_")]
    patched = [] if settings.MODEL else sorted(patches.MODEL_TYPE_TO_APPLY_LIGER_FN)
    return [
        *(Operation(name.removeprefix("liger_"), "fp32") for name in names),
        *grid(Patched, architecture=patched, patched=WAYS, dtype=DTYPES),
    ]


DTYPES = ["fp32", "bf16"]
WAYS = ["classes", "instance"]
ARCHITECTURES = among(["llama", "qwen2", "mistral", "gemma2", "phi3"])
WITH_VISION = among(["llava", "paligemma", "smolvlm"])
OF_OPERATIONS = [
    Operation(name, dtype, option)
    for name, operation in OPERATIONS.items()
    for dtype in DTYPES
    for option in ["", "strided", *["wide"] * operation.loops, *operation.options]
]
CHUNKED = [
    *(ChunkedLoss(name, dtype) for name in LOSSES for dtype in DTYPES),
    *(
        ChunkedLoss(name, "fp32", option)
        for name, loss in LOSSES.items()
        for option in loss.options
    ),
]
FLASH = grid(
    Flash,
    attention=["flash_attention_2"],
    architecture=among(["llama_gqa", "mistral", "gemma2"]),
    rows=["padded", "packed"],
    dtype=["bf16"],
)
FULL = [
    *OF_OPERATIONS,
    *CHUNKED,
    *grid(Patched, architecture=ARCHITECTURES, patched=WAYS, dtype=DTYPES),
    *grid(Patched, architecture=WITH_VISION, patched=WAYS, dtype=DTYPES[:1]),
    *grid(Patched, architecture=among(["qwen3_next"]), patched=WAYS, dtype=DTYPES[:1]),
    *FLASH,
]
QUICK = grid(Patched, architecture=ARCHITECTURES[:1], patched=["instance"], dtype=DTYPES)
ON_CHANGE = {
    "flash_attn/*": FLASH,
    "liger_kernel/chunked_loss/*": CHUNKED,
    "liger_kernel/transformers/*": grid(
        Patched, architecture=ARCHITECTURES, patched=WAYS[1:], dtype=DTYPES
    ),
    **{
        f"liger_kernel/ops/{name}.py": [case for case in OF_OPERATIONS if case.name == name]
        for name in OPERATIONS
    },
}
