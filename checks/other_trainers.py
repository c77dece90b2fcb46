"""What promises to leave a step alone does so, in those of trl's trainers that have no check.

No formula is known here, so a trainer is compared with itself, in float64. That shows a wrong
scale or mask. A changed loss shows only beside another stack, for which `Recorded` keeps the step.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from harness import Reads, Title, Trace, grid, models, settings, trace, training
from harness.libraries import configs
from harness.libraries.transformers.options import prove_options
from harness.libraries.trl import words
from harness.libraries.trl.trainers import Options, TrlTraining, classes_of, update_in_float64
from harness.stack import Model, Tensor, torch

TITLE = Title("a trainer of trl", quantities={"change": "weight updates"})

ROWS = 4
# At values such as 1 and 0.5, an option may be ignored or turned around with no effect.
LOPSIDED = {
    "beta": 0.3,
    "cpo_alpha": 0.6,
    "desirable_weight": 1.5,
    "center_rewards_coefficient": 0.1,
}
Row = dict[str, Any]


def texts(number: int, is_even: bool) -> tuple[str, str, str]:
    """Return a prompt and two answers. If all rows are even, every way to average them agrees."""
    lengths = (3, 4, 2) if is_even else (2 + number % 3, 1 + 3 * number % 5, 4 - number)
    prompt, first, second = (words.text(words.ids(f"{number} {n}", n)) for n in lengths)
    return prompt, first, second


def pair(number: int, is_even: bool) -> Row:
    return dict(zip(("prompt", "chosen", "rejected"), texts(number, is_even)))


def rated(number: int, is_even: bool) -> Row:
    prompt, answer, _ = texts(number, is_even)
    return {"prompt": prompt, "completion": answer, "label": bool(number % 2)}


def prompt(number: int, is_even: bool) -> Row:
    return {"prompt": texts(number, is_even)[0]}


def chat(number: int, is_even: bool) -> Row:
    asked, answer, _ = texts(number, is_even)
    turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
    return {"messages": turns * 2}


def question(number: int, is_even: bool) -> Row:
    """Some releases read the prompt, and others the first of the messages."""
    messages = chat(number, is_even)["messages"]
    return {"prompt": messages[:1], "messages": messages[:2]}


def reward(completions: list[str], **_: Any) -> list[float]:
    return [float(sum(text.encode()) % 13) for text in completions]


@dataclass(frozen=True)
class Method:
    name: str
    row: Callable[[int, bool], Row]
    options: Options
    # Whether the rows of a micro-batch affect each other, or share the random numbers of sampling.
    by_batch: bool = False


METHODS = {
    "reward": Method("Reward", pair, {}),
    "cpo": Method("CPO", pair, {}),
    "orpo": Method("ORPO", pair, {}),
    "kto": Method("KTO", rated, {}, by_batch=True),
    "rloo": Method("RLOO", prompt, {"num_generations": 2, "max_completion_length": 6}, True),
    "gkd": Method("GKD", chat, {"lmbda": 0.0}),
    "gkd_sampled": Method("GKD", chat, {"lmbda": 1.0, "max_new_tokens": 6}, by_batch=True),
    "distillation": Method("Distillation", question, {"max_completion_length": 6}, by_batch=True),
}


@dataclass(frozen=True)
class Alike(TrlTraining):
    method: str = ""

    reads = Reads()
    OPTIONS = {
        "pad_is_eos": {},
        "recomputed": {"gradient_checkpointing": True},
        "accumulated": {"per_device_train_batch_size": ROWS // 2, "gradient_accumulation_steps": 2},
    }

    @property
    def plan(self) -> training.Plan:
        plan = super().plan
        if self.method != "reward":
            return plan
        scorer = replace(plan.blueprint, head="SequenceClassification", fields={"num_labels": 1})
        return replace(plan, blueprint=scorer)

    def plain(self, precision: str, device: str) -> Trace:
        return trace.of(change=0)

    def teacher(self, tokenizer: Any, device: str) -> Model:
        """Return another model. Some releases load its tokenizer from its folder."""
        teacher = models.build("fp32", device, self.plan.blueprint, "fp64")
        teacher.get_input_embeddings().weight.data.mul_(2)
        tokenizer.save_pretrained("teacher")
        teacher.name_or_path = teacher.config.name_or_path = "teacher"
        return teacher

    def update(self, device: str, pad_token: str, options: Options) -> Tensor:
        """Return what one step adds to the weights."""
        method = METHODS[self.method]
        rows = [method.row(number, self.option == "accumulated") for number in range(ROWS)]
        tokenizer = words.tokenizer(pad_token)
        teacher = self.teacher(tokenizer, device)
        trainer = self.make(
            method.name,
            rows,
            device,
            {"per_device_train_batch_size": ROWS, "max_steps": 1, **method.options, **options},
            processing_class=tokenizer,
            **configs.known_options(
                classes_of(method.name)[1], teacher_model=teacher, reward_funcs=reward
            ),
        )
        torch.manual_seed(settings.SEED)
        update = update_in_float64(trainer)
        prove_options(trainer, options)
        return update

    def subject(self, rank: int, device: str) -> Trace:
        usual = self.update(device, "<pad>", {})
        pad_token = "<eos>" if self.option == "pad_is_eos" else "<pad>"
        changed = self.update(device, pad_token, self.options)
        return trace.of(change=(changed - usual).norm() / usual.norm())


@dataclass(frozen=True)
class Recorded(Alike):
    reads = Reads()
    OPTIONS = {"recorded": {}}

    def plain(self, precision: str, device: str) -> Trace:
        """Any value but 0 makes the distance between two stacks a relative one."""
        return trace.of(change=1)

    def subject(self, rank: int, device: str) -> Trace:
        config, _ = classes_of(METHODS[self.method].name)
        update = self.update(device, "<pad>", configs.known_options(config, **LOPSIDED))
        recorded = trace.of(change=update)
        recorded.skip = "the check has no formula for this trainer"
        return recorded


def is_promised(case: Alike) -> bool:
    if case.option == "accumulated":
        return not METHODS[case.method].by_batch
    # A reward model reads its score at the last token that is not padding.
    return (case.option, case.method) != ("pad_is_eos", "reward")


EVERY = grid(Alike, option=Alike.OPTIONS, accum=[1], ranks=[1], method=METHODS)
NOT_SAMPLED = ["reward", "cpo", "orpo", "kto", "gkd"]
FULL = [
    *filter(is_promised, EVERY),
    *grid(Recorded, option=Recorded.OPTIONS, accum=[1], ranks=[1], method=NOT_SAMPLED),
]
ON_CHANGE = {
    f"trl/*/{method.name.lower()}_trainer.py": [
        case for case in FULL if METHODS[case.method].name == method.name
    ]
    for method in METHODS.values()
}
