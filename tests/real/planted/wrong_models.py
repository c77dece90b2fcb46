"""The checks of kernels, quantisation, compilation, losses and loading, each with a small fault."""

import functools
import importlib
from dataclasses import dataclass

from _bundled import compiled, kernels, loading, losses, moe, quantized

from harness import Case
from harness.stack import bitsandbytes, peft, torch, transformers


def around(owner, name, change):
    """Replace a function by `change`, whose first argument is the function."""
    owner = importlib.import_module(owner) if isinstance(owner, str) else owner
    usual = getattr(owner, name)
    setattr(owner, name, lambda *given, **named: change(usual, *given, **named))


def with_gradient_times(tensor, factor):
    return tensor.detach() + factor * (tensor - tensor.detach())


FUSED = "liger_kernel.transformers.functional"


def first_rows_positions():
    around(FUSED, "liger_rope", lambda f, q, k, cos, sin: f(q, k, cos[:1], sin[:1]))


def epsilon_dropped():
    around(FUSED, "liger_rms_norm", lambda f, x, weight, _: f(x, weight, 0.0))


def gradient_from_above_ignored():
    def call(usual, *given):
        loss = usual(*given)
        loss.register_hook(torch.ones_like)
        return loss

    around(FUSED, "liger_cross_entropy", call)


def gate_gradient_scaled():
    function = importlib.import_module("liger_kernel.ops.swiglu").LigerSiLUMulFunction
    around(function, "apply", lambda f, gate, *rest: f(with_gradient_times(gate, 1.2), *rest))


def without_flash_option(name):
    """Pass on all arguments but one. transformers reads the signature, so that must stay."""
    flash = importlib.import_module("flash_attn")
    for function in (flash.flash_attn_func, flash.flash_attn_varlen_func):

        @functools.wraps(function)
        def call(*given, usual=function, **named):
            named.pop(name, None)
            return usual(*given, **named)

        setattr(flash, function.__name__, call)


def window_ignored():
    without_flash_option("window_size")


def scores_not_capped():
    without_flash_option("softcap")


def strides_ignored():
    def quantize(usual, values, **options):
        return usual(values.as_strided(values.shape, (values.shape[1], 1)), **options)

    around(bitsandbytes.functional, "quantize_blockwise", quantize)


def scales_too_small():
    around(bitsandbytes.functional, "dequantize_4bit", lambda f, *a, **k: 0.98 * f(*a, **k))


def input_gradient_scaled():
    for layer in (bitsandbytes.nn.Linear4bit, bitsandbytes.nn.Linear8bitLt):
        around(layer, "forward", lambda f, one, x: f(one, with_gradient_times(x, 1.1)))


def merged_nothing():
    peft.LoraModel.merge_and_unload = lambda model, **_: model.unload()


def no_decay_in_8_bits():
    def start(usual, optimizer, *given, **named):
        usual(optimizer, *given, **named)
        optimizer.param_groups[0]["weight_decay"] = 0.0

    around(bitsandbytes.optim.AdamW8bit, "__init__", start)


def activation_swapped():
    def backend(graph, inputs, then):
        for node in graph.graph.nodes:
            if node.target is torch.nn.functional.silu:
                node.target, node.kwargs = torch.nn.functional.gelu, {}
            elif node.op == "call_module" and node.target.endswith("act_fn"):
                setattr(graph, node.target, torch.nn.GELU())
        graph.recompile()
        return torch._dynamo.lookup_backend(then)(graph, inputs)

    def compile(usual, model, **options):
        return usual(model, backend=lambda *given: backend(*given, options["backend"]))

    around(torch, "compile", compile)


def switched_off():
    torch.compile = lambda model, **_: model


def on_the_labels(kind, change):
    def forward(usual, model, *given, labels=None, **named):
        return usual(model, *given, labels=labels if labels is None else change(labels), **named)

    around(kind, "forward", forward)


def shifted_twice():
    on_the_labels(transformers.LlamaForCausalLM, lambda labels: labels.roll(-1, 1))


def padding_scored():
    on_the_labels(transformers.BertForTokenClassification, lambda labels: labels.clamp(min=0))


def softmax_twice():
    def balancing(usual, logits, *rest):
        return usual(tuple(layer.softmax(-1) for layer in logits), *rest)

    around("transformers.models.mixtral.modeling_mixtral", "load_balancing_loss_func", balancing)


def balancing_detached():
    module = "transformers.models.mixtral.modeling_mixtral"
    around(module, "load_balancing_loss_func", lambda f, *given: f(*given).detach())


def after_loading(change):
    usual = transformers.PreTrainedModel.from_pretrained.__func__

    def load(kind, *given, **named):
        model = usual(kind, *given, **named)
        with torch.no_grad():
            change(model)
        return model

    transformers.PreTrainedModel.from_pretrained = classmethod(load)


def untied():
    def untie(model):
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())

    after_loading(untie)


def rounded_to_bf16():
    after_loading(lambda model: model.bfloat16().float())


def head_keeps_torchs_values():
    after_loading(lambda model: model.score.reset_parameters())


def saved_weights_made_anew():
    after_loading(lambda model: model.apply(model._init_weights))


def capacity_halved():
    around("deepspeed.moe.sharded_moe", "_capacity", lambda f, *given: f(*given) // 2)


Operation, Loss, Trip = kernels.Operation, losses.Loss, quantized.RoundTrip
FLASH = "flash_attention_2"
CASES = {
    "rope": (Operation("rope", "fp32"), "first_rows_positions"),
    "norm": (Operation("rms_norm", "fp32"), "epsilon_dropped"),
    "cross_entropy": (Operation("cross_entropy", "fp32"), "gradient_from_above_ignored"),
    "patched": (kernels.Patched("llama", "instance", "fp32"), "gate_gradient_scaled"),
    "trip8": (Trip("trip", "dynamic8", "fp32", "strided"), "strides_ignored"),
    "trip4": (Trip("trip", "nf4", "fp32"), "scales_too_small"),
    "layer4": (quantized.Layer("layer", "nf4", "bf16"), "input_gradient_scaled"),
    "layer8": (quantized.Layer("layer", "int8", "bf16"), "input_gradient_scaled"),
    "qlora": (quantized.Qlora("qlora", "nf4", "fp32"), "input_gradient_scaled merged_nothing"),
    "optimizer": (quantized.Optimizer("optimizer", "AdamW8bit"), "no_decay_in_8_bits"),
    "gate": (moe.Gate("gate", 2, 1.0), "capacity_halved"),
    "graph": (
        compiled.Compiled("llama", "plain", "fp32", "aot_eager"),
        "activation_swapped switched_off",
    ),
    "gpu_rope": (Operation("rope", "bf16"), "first_rows_positions"),
    "gpu_patched": (kernels.Patched("llama", "instance", "bf16"), "gate_gradient_scaled"),
    "gpu_window": (kernels.Flash(FLASH, "mistral", "packed", "bf16"), "window_ignored"),
    "gpu_softcap": (kernels.Flash(FLASH, "gemma2", "padded", "bf16"), "scores_not_capped"),
    "gpu_qlora": (quantized.Qlora("qlora", "nf4", "bf16"), "input_gradient_scaled"),
    "gpu_graph": (compiled.Compiled("llama", "plain", "bf16"), "activation_swapped"),
    "old_causal": (Loss("llama", "causal"), "shifted_twice"),
    "old_tokens": (Loss("bert", "tokens"), "padding_scored"),
    "old_balancing": (
        losses.Balancing("mixtral", "causal", "balancing"),
        "softmax_twice balancing_detached",
    ),
    "old_tied": (loading.Loaded("gpt2", "disk", "plain"), "untied"),
    "old_weights": (loading.Loaded("llama", "disk", "device_map"), "rounded_to_bf16"),
    "old_head": (loading.Initialised("llama", "headless", "plain"), "head_keeps_torchs_values"),
    "old_own": (loading.OfTheUser("own_class", "headless", "plain"), "saved_weights_made_anew"),
}


@dataclass(frozen=True)
class WrongModels(Case):
    """Checks named "old_..." also run on a stack of early 2024. "gpu_..." ones are for a GPU."""

    check: str
    fault: str

    needs = property(lambda self: CASES[self.check][0].needs)
    coarsest_dtype = property(lambda self: CASES[self.check][0].coarsest_dtype)

    def reference(self, device):
        return CASES[self.check][0].reference(device)

    def control(self, device):
        return CASES[self.check][0].control(device)

    def subject(self, rank, device):
        if self.fault != "none":
            globals()[self.fault]()
        return CASES[self.check][0].subject(rank, device)


FULL = [
    WrongModels(name, fault)
    for name, (_, faults) in CASES.items()
    for fault in ["none", *faults.split()]
]
