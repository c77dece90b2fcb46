"""The check of memory, each case with one small deliberate waste in its library."""

from dataclasses import dataclass

from _bundled.memory import Adapter, Checkpointing, Fsdp, Steady, Zero

from harness import Case, models
from harness.stack import accelerate, deepspeed, torch, transformers

KEPT = []


def keeping(owner, name, what):
    """After each call, keep what the function makes of the result and the arguments."""
    usual = getattr(owner, name)

    def call(*arguments, **options):
        result = usual(*arguments, **options)
        KEPT.append(what(result, *arguments))
        return result

    setattr(owner, name, call)


def whole_weights_kept():
    keeping(models, "build", lambda model, *_: [p.detach().clone() for p in model.parameters()])


def whole_gradients_kept():
    def keep_them(model, *_):
        for tensor in model.parameters():
            tensor.register_hook(lambda gradient: KEPT.append(gradient.clone()))

    keeping(models, "build", keep_them)


def third_moment():
    usual = torch.optim.AdamW.__init__
    torch.optim.AdamW.__init__ = lambda *given, **named: usual(*given, **named, amsgrad=True)


def activations_kept():
    def keep_them(model, *_):
        for layer in model.model.layers:
            layer.mlp.register_forward_hook(lambda _, inputs, output: KEPT.append(output))

    keeping(models, "build", keep_them)


def frozen_weights_get_gradients():
    keeping(transformers.Trainer, "create_optimizer", lambda _, one: one.model.requires_grad_())


def graph_kept():
    keeping(accelerate.Accelerator, "backward", lambda _, accelerator, loss: torch.ones(64) * loss)


def logits_kept():
    keeping(deepspeed.DeepSpeedEngine, "forward", lambda output, *_: output.logits.detach())


def predictions_kept():
    keeping(transformers.Trainer, "prediction_step", lambda step, *_: step[1])


def cache_kept():
    keeping(transformers.LlamaModel, "forward", lambda output, *_: output.past_key_values)


CASES = {
    "stage1": (Zero(1, "bf16", 2), "third_moment"),
    "stage2": (Zero(2, "bf16", 2), "whole_gradients_kept"),
    "stage3": (Zero(3, "fp32", 2), "whole_weights_kept"),
    "fsdp": (Fsdp("fsdp1", 2), "whole_weights_kept third_moment"),
    "checkpointing": (Checkpointing("checkpointing", "llama"), "activations_kept"),
    "adapter": (Adapter("adapter"), "frozen_weights_get_gradients"),
    "zero": (Steady("steady", "stage2", 2), "logits_kept"),
    "accelerator": (Steady("steady", "accelerator"), "graph_kept"),
    "evaluation": (Steady("steady", "evaluation"), "predictions_kept"),
    "generation": (Steady("steady", "generation"), "cache_kept"),
}


@dataclass(frozen=True)
class Wasteful(Case):
    check: str
    fault: str

    needs = property(lambda self: CASES[self.check][0].needs)
    ranks = property(lambda self: getattr(CASES[self.check][0], "ranks", 1))

    def plain(self, precision, device):
        return CASES[self.check][0].plain(precision, device)

    def subject(self, rank, device):
        globals().get(self.fault, lambda: None)()
        return CASES[self.check][0].subject(rank, device)


FULL = [Wasteful(name, f) for name, (_, faults) in CASES.items() for f in ["none", *faults.split()]]
