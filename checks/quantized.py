"""bitsandbytes loses no more than its formats must, and computes what its rounded weights do.

Where a format rounds, the control rounds as well, in plain PyTorch. So the limit of a case is a
multiple of the format's own error.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, ClassVar

from harness import (
    Case,
    Reads,
    Skip,
    Title,
    Trace,
    decoding,
    grid,
    models,
    trace,
    training,
)
from harness.failures import refusal_is_a_skip
from harness.libraries import configs
from harness.libraries.bitsandbytes.formats import round_trip
from harness.libraries.torch.compiling import run_helpers_as_written
from harness.operations import Inputs
from harness.stack import Model, Tensor, bitsandbytes, peft, torch, transformers

TITLE = Title("quantisation", labels={"trip": "a round trip"})

NEEDS = ("torch", "bitsandbytes")
BLOCK = 64
# Of a layer's input and output.
WIDTH, OUTPUTS = 192, 96
# In int8, an input past this is multiplied in half precision.
OUTLIER = 6.0


def require_kernel(device: str, name: str = "dequantize_4bit") -> None:
    """Skip the case if this release has that kernel only for a GPU, and there is none."""
    run_helpers_as_written(device)
    registered = torch._C._dispatch_dump(f"bitsandbytes::{name}")
    if device == "cpu" and not re.search("CPU|Composite", registered):
        raise Skip("needs a GPU")


@dataclass(frozen=True)
class RoundTrip(Case):
    what: str
    format: str
    dtype: str
    # "strided", "transposed", "zeros", "nested", "ragged" (the last block is short), or "across"
    # (blocks go on past the ends of rows).
    option: str = ""
    block: int = BLOCK

    needs = NEEDS
    reads = Reads()

    def values(self, precision: str, device: str) -> Tensor:
        made = Inputs(self.dtype, precision, device, strided=self.option == "strided")
        rows, width = {"ragged": (37, 131), "across": (40, 176)}.get(self.option, (40, 512))
        values = models.normal("values", rows, width) * torch.linspace(0.5, 2, rows)[:, None]
        if self.option == "zeros":
            values[3] = 0.0
        values = made.constant(values)
        return values.T if self.option == "transposed" else values

    @property
    def in_4_bits(self) -> bool:
        return self.format in ("nf4", "fp4")

    @property
    def coarsest_dtype(self) -> str:
        """The tables of the 4-bit formats are written down with four digits."""
        return "fp16" if self.in_4_bits and self.dtype == "fp32" else self.dtype

    def recorded(self, restored: Tensor, values: Tensor) -> Trace:
        """Four bits are too coarse to compare with the values.

        There, each value must be as far off as the nearest that the format holds. Which of two
        equally near ones it became does not matter. Rounded scales would blur that distance.
        """
        if self.in_4_bits and self.option != "nested":
            return trace.of(rounding=(restored.double() - values).abs())
        return trace.of(values=restored)

    def reference(self, device: str) -> Trace:
        values = self.values("fp64", device)
        nearest = round_trip(values, self.format, self.block) if self.in_4_bits else values
        return self.recorded(nearest, values)

    def control(self, device: str) -> Trace:
        values = self.values("fp32", device)
        block = values.shape[1] if self.format == "int8" else self.block
        rounded = round_trip(values, self.format, block, nested=self.option == "nested")
        return self.recorded(rounded.to(models.torch_dtype(self.dtype)), values)

    def subject(self, rank: int, device: str) -> Trace:
        require_kernel(device)
        with refusal_is_a_skip():
            restored = self.through_the_library(self.values(self.dtype, device))
        return self.recorded(restored, self.values(self.dtype, device))

    def through_the_library(self, values: Tensor) -> Tensor:
        functions, nested = bitsandbytes.functional, self.option == "nested"
        if self.format == "int8":
            codes, scales, _ = functions.int8_vectorwise_quant(values)
            return functions.int8_vectorwise_dequant(codes, scales)
        if self.format == "dynamic8":
            packed = functions.quantize_blockwise(values, blocksize=self.block, nested=nested)
            return functions.dequantize_blockwise(*packed)
        options = {"blocksize": self.block, "quant_type": self.format}
        packed = functions.quantize_4bit(values, compress_statistics=nested, **options)
        return functions.dequantize_4bit(*packed)


def dequantised(layer: Model) -> Tensor:
    weight, functions = layer.weight, bitsandbytes.functional
    if isinstance(layer, bitsandbytes.nn.Linear4bit):
        return functions.dequantize_4bit(weight.data, weight.quant_state)
    return weight.data * weight.SCB[:, None] / 127


def rounded_as_int8(x: Tensor) -> Tensor:
    """An int8 layer quantises each row of its input too, but for the outliers."""
    usual = x.detach() * (x.abs() < OUTLIER)
    return x + (round_trip(usual, "int8", x.shape[-1]) - usual)


@dataclass(frozen=True)
class Layer(Case):
    """A layer gives the output and the input's gradient of its own dequantised weight."""

    what: str
    format: str
    dtype: str
    # "strided", "one_row" (as in decoding), "inference", "nested" or "outliers".
    option: str = ""

    needs = NEEDS
    reads = Reads()

    def layer(self, device: str) -> Model:
        require_kernel(device)
        if self.format == "int8":
            threshold = OUTLIER if self.option == "outliers" else 0.0
            options = {"has_fp16_weights": False, "threshold": threshold}
            layer = bitsandbytes.nn.Linear8bitLt(WIDTH, OUTPUTS, **options)
        else:
            layer = bitsandbytes.nn.Linear4bit(
                WIDTH,
                OUTPUTS,
                compute_dtype=models.torch_dtype(self.dtype),
                compress_statistics=self.option == "nested",
                quant_type=self.format,
            )
        made = Inputs(self.dtype, self.dtype, "cpu")
        layer.weight.data = made.constant(0.1 * models.normal("weight", OUTPUTS, WIDTH))
        layer.bias.data = made.constant(models.normal("bias", OUTPUTS))
        with refusal_is_a_skip():
            return layer.to(device)  # which quantises it

    def run(self, function: Any, precision: str, device: str) -> Trace:
        made = Inputs(self.dtype, precision, device, strided=self.option == "strided")
        values = models.normal("x", *((1, 1) if self.option == "one_row" else (3, 7)), WIDTH)
        if self.option == "outliers":
            values[0, 2, [5, 90]] = 5 * OUTLIER
        if self.option in ("one_row", "inference"):
            with torch.no_grad():
                return trace.of(output=function(made.constant(values)))
        return made.differentiate(function(made.variable("x", values)))

    def plain(self, precision: str, device: str) -> Trace:
        layer = self.layer(device)

        def linear(x: Tensor) -> Tensor:
            if self.format == "int8" and precision != "fp64":
                x = rounded_as_int8(x)
            return torch.nn.functional.linear(x, dequantised(layer).to(x), layer.bias.to(x))

        return self.run(linear, precision, device)

    def subject(self, rank: int, device: str) -> Trace:
        layer = self.layer(device).train(self.option not in ("one_row", "inference"))
        return self.run(layer, self.dtype, device)


@dataclass(frozen=True)
class Loaded(Case):
    """A model that transformers quantises gives its rounded weights' logits, also once saved."""

    what: str
    format: str
    dtype: str

    needs: ClassVar[tuple[str, ...]] = (*NEEDS, "transformers", "accelerate")
    reads = Reads()

    @property
    def plan(self) -> training.Plan:
        return training.Plan(self.dtype, "sgd", 1, 1, blueprint=models.Blueprint(hidden=BLOCK))

    def load(self, folder: str, device: str, **options: Any) -> Model:
        dtype = models.torch_dtype(self.dtype)
        with refusal_is_a_skip():
            return transformers.AutoModelForCausalLM.from_pretrained(
                folder, torch_dtype=dtype, device_map={"": device}, **options
            )

    def quantisation(self) -> Any:
        if self.format == "int8":
            return transformers.BitsAndBytesConfig(load_in_8bit=True, llm_int8_threshold=OUTLIER)
        return transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type=self.format,
            bnb_4bit_compute_dtype=models.torch_dtype(self.dtype),
        )

    def rounded(self, model: Model, precision: str) -> Model:
        """Round the weights of the linear layers, as transformers does with all but the head."""
        for layer in model.base_model.modules():
            if isinstance(layer, torch.nn.Linear):
                block = layer.in_features if self.format == "int8" else BLOCK
                nearest = round_trip(layer.weight.data.double(), self.format, block)
                layer.weight.data.copy_(nearest.to(models.torch_dtype(self.dtype)))
                if self.format == "int8" and precision != "fp64":
                    layer.register_forward_pre_hook(lambda _, given: rounded_as_int8(*given))
        return model

    def plain_model(self, precision: str, device: str) -> Model:
        model = models.build(self.dtype, device, self.plan.blueprint, precision)
        return self.rounded(model, precision)

    def quantised_model(self, device: str) -> Model:
        """Return the model, which is also saved in the folder "quantised"."""
        require_kernel(device)
        models.build(self.dtype, "cpu", self.plan.blueprint).save_pretrained("plain")
        model = self.load("plain", device, quantization_config=self.quantisation())
        if not any("bitsandbytes" in type(part).__module__ for part in model.modules()):
            raise Skip("transformers did not quantise the model")
        model.save_pretrained("quantised")
        return model

    def plain(self, precision: str, device: str) -> Trace:
        logits = decoding.row_by_row(self.plain_model(precision, device), decoding.text(device))
        return trace.of(logits=logits, reloaded_logits=logits)

    def subject(self, rank: int, device: str) -> Trace:
        text = decoding.text(device)
        return trace.of(
            logits=logits_in_training(self.quantised_model(device), text),
            reloaded_logits=logits_in_training(self.load("quantised", device), text),
        )


@dataclass(frozen=True)
class Qlora(Loaded):
    """LoRA trains as on the dequantised model, and survives saving and merging."""

    needs = (*Loaded.needs, "peft")
    reads = Reads()

    def with_adapter(self, model: Model) -> Model:
        config = peft.LoraConfig(r=4, lora_alpha=8, target_modules="all-linear")
        model = peft.get_peft_model(model, config).train()
        for name, weight in training.trainable(model).items():
            weight.data.copy_(models.weights(name, weight.shape, self.plan.blueprint) / 2)
        return model

    def plain(self, precision: str, device: str) -> Trace:
        model, text = self.with_adapter(self.plain_model(precision, device)), decoding.text(device)
        run = training.follow(self.plan, model, device)
        run.record("reloaded logits", decoding.row_by_row(model, text))
        if self.dtype == "fp32":  # in half precision, rounding would choose other nearest values
            merged = self.with_adapter(self.plain_model(precision, device)).merge_and_unload()
            run.record("merged logits", decoding.row_by_row(self.rounded(merged, precision), text))
        return run

    def subject(self, rank: int, device: str) -> Trace:
        model, text = self.with_adapter(self.quantised_model(device)), decoding.text(device)
        run = training.follow(self.plan, model, device)
        model.save_pretrained("adapter")
        reloaded = peft.PeftModel.from_pretrained(self.load("quantised", device), "adapter")
        run.record("reloaded logits", logits_in_training(reloaded, text))
        merged = self.with_adapter(self.load("quantised", device)).merge_and_unload()
        run.record("merged logits", logits_in_training(merged, text))
        return run


def logits_in_training(model: Model, text: decoding.Text) -> Tensor:
    """For inference, some processors compute in bf16 whatever the dtype. `Layer` covers that."""
    return model.train()(text.tokens, use_cache=False).logits[:, text.prompt - 1 : -1]


@dataclass(frozen=True)
class Optimizer(Case):
    """An 8-bit optimizer follows its 32-bit form. The control is that form, with rounded state."""

    what: str
    name: str

    needs = NEEDS
    reads = Reads()

    def run(self, name: str, device: str, rounds: bool = False) -> Trace:
        require_kernel(device, "optimizer_update_8bit_blockwise")
        made, run = Inputs("fp32", "fp32", device), Trace()
        # The first is large enough to get 8-bit state, and its last block is short.
        shapes = {"matrix": (71, 67), "vector": (33,)}
        weights = {
            n: made.constant(models.normal(n, *s)).requires_grad_() for n, s in shapes.items()
        }
        kind = getattr(bitsandbytes.optim, name)
        options = configs.known_options(kind, lr=0.01, weight_decay=0.1, momentum=0.9)
        run.origin("weights", weights)
        with refusal_is_a_skip():
            optimizer = kind(weights.values(), **options)
            for step in range(training.STEPS):
                for label, weight in weights.items():
                    noise = models.normal(f"{label} at {step}", *weight.shape)
                    trend = models.normal(f"trend of {label}", *weight.shape).sign()
                    weight.grad = made.constant(trend + 0.2 * noise)
                optimizer.step()
                run.record("weights", weights)
                state = optimizer.state[weights["matrix"]]
                if rounds:
                    for key in state.keys() & {"state1", "state2"}:
                        state[key].copy_(round_trip(state[key], "dynamic8", 256))
        if "8bit" in name and state["state1"].dtype != torch.uint8:
            raise Skip("the optimizer's state is not in 8 bits")
        return run

    def reference(self, device: str) -> Trace:
        return self.run(self.name.replace("8bit", "32bit"), device)

    def control(self, device: str) -> Trace:
        return self.run(self.name.replace("8bit", "32bit"), device, rounds=True)

    def subject(self, rank: int, device: str) -> Trace:
        return self.run(self.name, device)


def discover() -> list[Case]:
    """Return a case for each 8-bit optimizer of the stack's bitsandbytes."""
    return [
        Optimizer("optimizer", name) for name in dir(bitsandbytes.optim) if name.endswith("8bit")
    ]


DTYPES = ["fp32", "bf16"]
LAYOUTS = ["", "strided", "transposed", "ragged", "across", "zeros"]
TRIP, LAYER = {"what": ["trip"]}, {"what": ["layer"]}
OF_THE_LIBRARY = [
    *grid(
        RoundTrip,
        **TRIP,
        format=["nf4", "fp4", "dynamic8"],
        dtype=["fp32"],
        option=[*LAYOUTS, "nested"],
    ),
    *grid(RoundTrip, **TRIP, format=["nf4", "dynamic8"], dtype=["fp32"], block=[256, 4096]),
    *grid(RoundTrip, **TRIP, format=["nf4", "dynamic8"], dtype=["bf16"]),
    *grid(RoundTrip, **TRIP, format=["int8"], dtype=["fp16"], option=LAYOUTS),
    *grid(Layer, **LAYER, format=["nf4", "fp4", "int8"], dtype=DTYPES, option=["", "strided"]),
    *grid(Layer, **LAYER, format=["nf4", "int8"], dtype=["bf16"], option=["one_row", "inference"]),
    *grid(Layer, **LAYER, format=["nf4"], dtype=DTYPES, option=["nested"]),
    *grid(Layer, **LAYER, format=["int8"], dtype=DTYPES, option=["outliers"]),
    *grid(Optimizer, what=["optimizer"], name=["AdamW8bit", "PagedAdamW8bit", "Lion8bit"]),
]
QUICK = [
    Layer("layer", "nf4", "bf16"),
    Layer("layer", "int8", "bf16"),
    Qlora("qlora", "nf4", "fp32"),
]
# In int8 and bf16 together, plain PyTorch's own error is too large for a pass to mean anything.
QLORA = [*grid(Qlora, what=["qlora"], format=["nf4"], dtype=DTYPES), Qlora("qlora", "int8", "fp32")]
LOADED = grid(Loaded, what=["loaded"], format=["nf4", "int8"], dtype=DTYPES)
RARER = ["LAMB8bit", "LARS8bit", "Adagrad8bit", "RMSprop8bit", "AdEMAMix8bit", "PagedAdEMAMix8bit"]
FULL = [*grid(Optimizer, what=["optimizer"], name=RARER), *OF_THE_LIBRARY, *LOADED, *QLORA]
ON_CHANGE = {
    "bitsandbytes/*": [*OF_THE_LIBRARY, *LOADED, *QLORA],
    "transformers/*/*bnb*.py": LOADED,
    "transformers/integrations/bitsandbytes.py": LOADED,
    "peft/tuners/lora/bnb.py": QLORA,
}
