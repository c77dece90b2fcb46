"""The real checks, each with one small deliberate error in its subject."""

from dataclasses import dataclass, replace

from ddp import Ddp
from generate import Generate
from harness import decoding, grid, models, training
from harness.stack import dist, torch
from rlhf import Rlhf
from zero import Zero


def dropped_all_reduce():
    reduce = dist.all_reduce

    def only_scalars(tensor, *arguments, **options):
        target = tensor if tensor.numel() == 1 else tensor.clone()
        return reduce(target, *arguments, **options)

    torch.distributed.all_reduce = only_scalars
    torch.nn.parallel.DistributedDataParallel.forward = lambda ddp, **inputs: ddp.module(**inputs)


def scaled_gradient():
    loss_of = training.loss_of

    def same_loss_larger_gradient(model, tokens):
        loss = loss_of(model, tokens)
        return loss + 0.1 * (loss - loss.detach())

    training.loss_of = same_loss_larger_gradient


def repeated_row():
    batches = training.micro_batches

    def repeating(*arguments):
        tokens = batches(*arguments)
        tokens[-1, -1] = tokens[0, 0]
        return tokens

    training.micro_batches = repeating


def on_the_model(change):
    build = models.build

    def changed(*arguments):
        model = build(*arguments)
        change(model)
        return model

    models.build = changed


def one_tensor_left_out():
    on_the_model(
        lambda model: model.model.layers[0].mlp.up_proj.weight.register_hook(lambda g: g * 0)
    )


def shifted_position():
    def shift_while_decoding(module, arguments, inputs):
        if inputs["input_ids"].shape[1] == 1:
            inputs["position_ids"] = inputs["position_ids"] + 1

    on_the_model(lambda m: m.register_forward_pre_hook(shift_while_decoding, with_kwargs=True))


def visible_padding():
    def unmask(module, arguments, inputs):
        inputs["attention_mask"] = torch.ones_like(inputs["attention_mask"])

    on_the_model(lambda model: model.register_forward_pre_hook(unmask, with_kwargs=True))


def stale_weights():
    generated, model = decoding.generated, []

    def from_the_first_weights(generate, text, **options):
        if not model:
            plain = type(generate.__self__)(generate.__self__.config).to(generate.__self__.dtype)
            plain.load_state_dict(generate.__self__.state_dict())
            model.append(plain.eval())
        return generated(model[0].generate, text, **options)

    decoding.generated = from_the_first_weights


class Planted:
    def subject(self, rank, device):
        globals().get(self.fault, lambda: None)()
        return super().subject(rank, device)


@dataclass(frozen=True)
class FaultyZero(Planted, Zero):
    fault: str = ""

    def config(self):
        if self.fault == "ignored_clipping":
            return {**super().config(), "gradient_clipping": 0.0}
        if self.fault == "other_stage":
            return replace(self, stage=1, fault="").config()
        return super().config()


@dataclass(frozen=True)
class FaultyDdp(Planted, Ddp):
    fault: str = ""


@dataclass(frozen=True)
class FaultyGenerate(Planted, Generate):
    fault: str = ""


@dataclass(frozen=True)
class FaultyRlhf(Planted, Rlhf):
    fault: str = ""


DTYPES = ["fp32", "bf16"]
IN_TRAINING = ["dropped_all_reduce", "scaled_gradient", "repeated_row", "one_tensor_left_out"]
IN_DECODING = ["shifted_position", "visible_padding"]
TWO_RANKS = {"dtype": DTYPES, "accum": [4], "ranks": [2]}
FULL = [
    *grid(FaultyZero, stage=[2], optimizer=["sgd"], fault=IN_TRAINING, **TWO_RANKS),
    FaultyZero(3, "fp16", "sgd", 1, 2, clip=True, fault="ignored_clipping"),
    FaultyZero(3, "fp32", "sgd", 1, 2, fault="other_stage"),
    *grid(FaultyDdp, fault=IN_TRAINING, **TWO_RANKS),
    *grid(FaultyGenerate, wrapper=["alone"], dtype=DTYPES, ranks=[1], fault=IN_DECODING),
    *grid(
        FaultyRlhf,
        stage=[2],
        dtype=["fp16"],
        ranks=[2],
        fault=["shifted_position", "stale_weights"],
    ),
]
