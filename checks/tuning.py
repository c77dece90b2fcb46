"""Merging, saving, loading and switching a peft adapter leave its logits alone.

The plain runs keep the adapter as it is, beside the model's own weights.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass, replace
from typing import Any

from harness import (
    Case,
    Reads,
    Skip,
    Title,
    Trace,
    decoding,
    grid,
    models,
    settings,
    trace,
    training,
)
from harness.failures import refusal_is_a_skip
from harness.libraries import configs
from harness.stack import Model, Tensor, peft, torch, transformers

TITLE = Title("a peft adapter", quantities={"likeness": "logits"})

LORA: dict[str, Any] = {"r": 4, "lora_alpha": 12}
# For each method, the name of its config class and the arguments for it.
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "lora": ("Lora", LORA),
    "dora": ("Lora", {**LORA, "use_dora": True}),
    "rslora": ("Lora", {**LORA, "use_rslora": True}),
    "patterns": ("Lora", {**LORA, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 32}}),
    "pissa": ("Lora", {**LORA, "init_lora_weights": "pissa"}),
    "olora": ("Lora", {**LORA, "init_lora_weights": "olora"}),
    "own_bias": ("Lora", {**LORA, "lora_bias": True}),
    "base_bias": ("Lora", {**LORA, "bias": "lora_only"}),
    "saved_head": ("Lora", {**LORA, "modules_to_save": ["lm_head"]}),
    "new_tokens": ("Lora", {**LORA, "trainable_token_indices": list(range(3, 60, 2))}),
    "adalora": ("AdaLora", {"init_r": 4, "target_r": 2, "total_step": 10}),
    "ia3": ("IA3", {"feedforward_modules": ["fc2"]}),
    "loha": ("LoHa", {"r": 4, "alpha": 12}),
    "lokr": ("LoKr", {"r": 4, "alpha": 12}),
    "vera": ("Vera", {"r": 4}),
}
UNTIED = {"tie_word_embeddings": False}
# For each kind of layer, a model that has it and its names there.
TARGETS = {
    "linear": (models.Blueprint("llama_gqa"), ["q_proj", "v_proj", "down_proj"]),
    "biased": (models.Blueprint("opt", fields=UNTIED), ["q_proj", "v_proj", "fc2"]),
    "conv1d": (models.Blueprint("gpt2", fields=UNTIED), ["c_attn", "c_proj"]),
    "head": (models.Blueprint("llama", fields=UNTIED), ["lm_head"]),
    **{
        f"{name}_embedding": (models.Blueprint(name, fields=UNTIED), ["embed_tokens"])
        for name in ("llama", "gemma", "gemma3", "opt")
    },
}


# For each of peft's task types, the end of the name of the AutoModelFor... class.
HEADS = {"causal_lm": "CausalLM", "seq_cls": "SequenceClassification"}
# The options that a method needs, or whose default does not fit a tiny model.
WHERE_AND_HOW_LARGE: dict[str, Any] = {
    "target_modules": ["q_proj", "v_proj"],
    "feedforward_modules": [],
    "num_virtual_tokens": 4,
    "encoder_hidden_size": 16,
    "total_step": 10,
    "n_frequency": 50,
    "vector_length": 16,
}


def switch_to_sum(model: Model, adapters: list[str], weights: list[float], how: str) -> None:
    """Make a new adapter from a weighted sum of others, and make it the active one."""
    model.add_weighted_adapter(adapters, weights, "sum", combination_type=how)
    model.set_adapter("sum")


@dataclass(frozen=True)
class Tuning(Case):
    method: str
    target: str
    action: str  # the name of one of the methods below

    needs = ("torch", "transformers", "peft")
    reads = Reads()

    def base(self, precision: str, device: str) -> Model:
        return models.build("fp32", device, TARGETS[self.target][0], precision).eval()

    def config(self) -> Any:
        name, options = METHODS[self.method]
        kind = getattr(peft, f"{name}Config")
        configs.require_options(kind, options)
        if "init_lora_weights" in options:
            configs.require_choices(kind, options["init_lora_weights"])
        return kind(target_modules=TARGETS[self.target][1], **options)

    def add_adapter(self, model: Model) -> Model:
        """Give the model its weights first, since some methods start from them or rename them."""
        model.load_state_dict(self.base("fp32", "cpu").state_dict())
        if not set(TARGETS[self.target][1]) <= {n.split(".")[-1] for n, _ in model.named_modules()}:
            raise Skip("the model has no layers of the names that the case adapts")
        with refusal_is_a_skip():
            model = peft.get_peft_model(model, self.config())
        for parameter in model.parameters():
            if not parameter.requires_grad:
                parameter.seeded = True  # tells models.build() to keep these values
        return model

    def adapted(self, precision: str, device: str) -> Model:
        """Return the model with an adapter whose every weight has moved, as if by training."""
        blueprint = replace(TARGETS[self.target][0], edits=(self.add_adapter,))
        model = models.build("fp32", device, blueprint, precision).eval()
        for name, parameter in training.trainable(model).items():
            if "ia3" in name or name.endswith("bias"):
                parameter.data += 0.5  # away from zero, and from the model's own biases
        return model

    def plain(self, precision: str, device: str) -> Trace:
        build = self.base if self.action in ("disabled", "unloaded") else self.adapted
        return trace.of(logits=logits(build(precision, device), device))

    def subject(self, rank: int, device: str) -> Trace:
        model = self.adapted("fp32", device)
        if torch.allclose(logits(model, device), logits(self.base("fp32", device), device)):
            raise Skip("the adapter has no effect on the logits")
        with refusal_is_a_skip():
            return trace.of(logits=getattr(self, self.action)(model, device))

    def merged(self, model: Model, device: str) -> Tensor:
        """Merge the adapter, and load the result as a model that knows nothing of peft."""
        model.merge_and_unload().save_pretrained("merged")
        loaded = transformers.AutoModelForCausalLM.from_pretrained("merged")
        return logits(loaded.to(device), device)

    def safely_merged(self, model: Model, device: str) -> Tensor:
        return logits(model.merge_and_unload(safe_merge=True), device)

    def unmerged(self, model: Model, device: str) -> Tensor:
        model.merge_adapter()
        model.unmerge_adapter()
        return logits(model, device)

    def reloaded(self, model: Model, device: str) -> Tensor:
        model.save_pretrained("adapter")
        # Some methods decompose the model's weights again, which rounds otherwise on a GPU.
        loaded = peft.PeftModel.from_pretrained(self.base("fp32", "cpu"), "adapter")
        return logits(loaded.to(device), device)

    def switched(self, model: Model, device: str) -> Tensor:
        """Load the adapter under another name beside a new one, and switch to it."""
        model.save_pretrained("adapter")
        other = peft.get_peft_model(self.base("fp32", device), self.config())
        other.load_adapter("adapter", "second")
        other.set_adapter("second")
        return logits(other, device)

    def combined(self, model: Model, device: str) -> Tensor:
        """Make a new adapter from two shares of this one."""
        switch_to_sum(model, ["default"] * 2, [0.25, 0.75], "cat")
        return logits(model, device)

    def subtracted(self, model: Model, device: str) -> Tensor:
        """Make a new adapter from twice this one and its negative."""
        model.add_weighted_adapter(["default"], [-1.0], "negative", combination_type="linear")
        switch_to_sum(model, ["default", "negative"], [2, 1], "cat")
        return logits(model, device)

    def decomposed(self, model: Model, device: str) -> Tensor:
        """Make a new adapter from the singular vectors of two shares of this one."""
        switch_to_sum(model, ["default"] * 2, [0.25, 0.75], "svd")
        return logits(model, device)

    def rescaled(self, model: Model, device: str) -> Tensor:
        """Halve the adapter's scale, and double it again."""
        for layer in model.modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                layer.set_scale("default", 0.5)
                layer.scale_layer(2.0)
        return logits(model, device)

    def hotswapped(self, model: Model, device: str) -> Tensor:
        """Load the adapter into the place of a new one."""
        model.save_pretrained("adapter")
        other = peft.get_peft_model(self.base("fp32", device), self.config())
        importlib.import_module("peft.utils.hotswap").hotswap_adapter(other, "adapter", "default")
        return logits(other, device)

    def disabled(self, model: Model, device: str) -> Tensor:
        with model.disable_adapter():
            return logits(model, device)

    def unloaded(self, model: Model, device: str) -> Tensor:
        return logits(model.unload(), device)


@dataclass(frozen=True)
class Pruned(Tuning):
    """A sum of adapters that drops values. `action` is its combination type."""

    reads = Reads()

    def subject(self, rank: int, device: str) -> Trace:
        model = self.adapted("fp32", "cpu")  # a GPU would draw other values to drop
        torch.manual_seed(settings.SEED)
        options = {"combination_type": self.action, "density": 0.6, "svd_rank": models.HIDDEN // 2}
        model.add_weighted_adapter(["default"] * 2, [0.25, 0.75], "sum", **options)
        model.set_adapter("sum")
        recorded = trace.of(logits=logits(model.to(device), device))
        recorded.skip = "the check has no formula for what is dropped"
        return recorded


@dataclass(frozen=True)
class AnyMethod(Case):
    """Any method with its defaults, on a checkpoint that may lack the task's head.

    The libraries draw the new weights, and releases draw other ones. So it records only how alike
    the logits are before and after, and not the logits.
    """

    method: str  # a PeftType
    task: str  # a key of HEADS
    action: str  # "reloaded" or "merged"

    needs = Tuning.needs
    reads = Reads()

    def base(self) -> Model:
        """Load the checkpoint. A head that it lacks gets other weights each time."""
        return getattr(transformers, f"AutoModelFor{HEADS[self.task]}").from_pretrained("base")

    def adapted(self) -> Model:
        """Return the model with an adapter whose every weight has moved, as if by training."""
        kind = peft.PEFT_TYPE_TO_CONFIG_MAPPING.get(self.method.upper())
        if not kind:
            raise Skip("this release does not have it")
        options = configs.known_options(kind, task_type=self.task.upper(), **WHERE_AND_HOW_LARGE)
        model = peft.get_peft_model(self.base(), kind(**options))
        for name, parameter in training.trainable(model).items():
            parameter.data += 0.1 * models.normal(name, *parameter.shape)
        return model

    def logits(self, model: Model, device: str) -> Tensor:
        tokens = models.tokens("rows", (2, 9), device)
        with torch.no_grad():
            return model.to(device).eval()(input_ids=tokens, attention_mask=tokens.sign()).logits

    def reloaded(self, model: Model) -> Model:
        model.save_pretrained("adapter")
        return peft.PeftModel.from_pretrained(self.base(), "adapter")

    def merged(self, model: Model) -> Model:
        if not hasattr(model, "merge_and_unload"):
            raise Skip("the method cannot be merged")
        with refusal_is_a_skip():
            return model.merge_and_unload()

    def plain(self, precision: str, device: str) -> Trace:
        return trace.of(likeness=1)

    def subject(self, rank: int, device: str) -> Trace:
        models.build("fp32", "cpu", models.Blueprint("opt", 128)).save_pretrained("base")
        torch.manual_seed(settings.SEED)
        try:
            model = self.adapted()
            before = self.logits(model, device)
        except Exception as error:
            raise Skip(f"the method does not run with its defaults: {str(error)[:200]}") from error
        after = self.logits(getattr(self, self.action)(model), device)
        return trace.of(likeness=1 - (after - before).norm() / before.norm())


def cases_of(methods: list[str]) -> list[AnyMethod]:
    return [
        *grid(AnyMethod, method=methods, task=HEADS, action=["reloaded"]),
        *grid(AnyMethod, method=methods, task=["causal_lm"], action=["merged"]),
    ]


def discover() -> list[AnyMethod]:
    """Return the cases of each method that the stack's peft has."""
    return cases_of([kind.value.lower() for kind in peft.PeftType])


def logits(model: Model, device: str) -> Tensor:
    return decoding.row_by_row(model, decoding.text(device))


ROUND_TRIPS = ["merged", "safely_merged", "unmerged", "reloaded"]
# The other methods change the model's own weights, and so cannot be taken off or share a model.
REMOVABLE = [name for name in METHODS if name not in ("pissa", "olora", "base_bias")]
PRUNED = [
    Pruned("lora", "linear", f"{kind}{form}")
    for kind in ("ties", "dare_linear", "dare_ties", "magnitude_prune")
    for form in ("", "_svd")
]
COMMON = cases_of(["lora", "ia3", "prompt_tuning", "prefix_tuning", "p_tuning"])
FULL = [
    *COMMON,
    *PRUNED,
    *grid(Tuning, method=METHODS, target=["biased"], action=ROUND_TRIPS),
    *grid(Tuning, method=REMOVABLE, target=["biased"], action=["switched", "disabled"]),
    *grid(
        Tuning, method=["lora", "dora"], target=TARGETS, action=["merged", "unmerged", "reloaded"]
    ),
    *grid(
        Tuning,
        method=["lora", "rslora", "patterns"],
        target=["linear"],
        action=["combined", "subtracted", "decomposed", "rescaled", "hotswapped"],
    ),
    *grid(Tuning, method=["lora", "saved_head"], target=["linear"], action=["unloaded"]),
]
QUICK = [Tuning("lora", "linear", "merged")]
ON_CHANGE = {
    "peft/tuners/*": grid(Tuning, method=METHODS, target=["biased"], action=ROUND_TRIPS),
    "peft/utils/merge_utils.py": PRUNED,
    "peft/*": COMMON,
}
