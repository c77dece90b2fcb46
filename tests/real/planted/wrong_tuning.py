"""The checks of fine-tuning and evaluation, each with one small deliberate error in its library."""

from dataclasses import dataclass

from _bundled.dpo import Dpo, Grouping
from _bundled.evaluation import Gathering, Loss, Predictions
from _bundled.grpo import Grpo
from _bundled.other_trainers import Alike
from _bundled.packing import Flattened, Labels, Packed
from _bundled.sft import Sft
from _bundled.tokenizer import Tokenizer
from _bundled.tuning import AnyMethod, Tuning

from harness import Case
from harness.stack import accelerate, peft, torch, transformers, trl


def after(owner, name, change):
    """Pass each result of a function or method through `change`."""
    function = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: change(function(*arguments, **options)))


def configured(trainer, **wrong):
    """Make the trainer use other options than it was given."""
    start = trainer.__init__

    def start_wrongly(self, model, args, processing_class, **arguments):
        vars(args).update(wrong)
        start(self, model=model, args=args, processing_class=processing_class, **arguments)

    trainer.__init__ = start_wrongly


def unscaled_merge():
    after(peft.tuners.lora.Linear, "get_delta_weight", lambda delta: delta / 3)


def nothing_loaded():
    peft.PeftModel.load_adapter = lambda *arguments, **options: None


def summed_losses():
    after(transformers.Trainer, "prediction_step", lambda step: (2 * step[0], *step[1:]))


def kept_duplicates():
    accelerate.Accelerator.gather_for_metrics = lambda self, data, **_: self.gather(data)


def short_shares():
    after(accelerate.utils, "gather_object", lambda items: items[:-1])


def labelled_prompts():
    configured(trl.SFTTrainer, completion_only_loss=False)


def no_checkpointing():
    for name in ("gradient_checkpointing_enable", "activation_checkpointing_enable"):
        setattr(transformers.PreTrainedModel, name, lambda *arguments, **options: None)


def unseparated_rows():
    after(transformers.masking_utils, "find_packed_sequence_indices", torch.zeros_like)


def other_beta():
    configured(trl.DPOTrainer, beta=0.25)


def cut_to_the_shortest():
    def cut(batch):
        shortest = batch["attention_mask"].sum(1).min()
        return {name: rows[:, :shortest] for name, rows in batch.items()}

    after(trl.trainer.dpo_trainer.DataCollatorForPreference, "torch_call", cut)


def unscaled_rewards():
    configured(trl.GRPOTrainer, scale_rewards="none")


def no_clipping():
    configured(trl.GRPOTrainer, epsilon=10.0, epsilon_high=10.0)


def head_saved_as_zeros():
    def without_it(weights):
        return {name: value * ("score" not in name) for name, value in weights.items()}

    after(peft.peft_model, "get_peft_model_state_dict", without_it)


def losses_summed():
    """As a trainer does that believes its loss to be divided already."""
    usual = trl.RewardTrainer.compute_loss

    def compute_loss(trainer, *arguments, **options):
        return usual(trainer, *arguments, **options) * trainer.args.gradient_accumulation_steps

    trl.RewardTrainer.compute_loss = compute_loss


def lost_normalizer():
    def without_it(tokenizer):
        tokenizer.backend_tokenizer.normalizer = None
        return tokenizer

    after(transformers.AutoTokenizer, "from_pretrained", without_it)


CASES = {
    "tuning": (Tuning("lora", "linear", "merged"), unscaled_merge),
    "tuning_files": (Tuning("lora", "linear", "reloaded"), nothing_loaded),
    "tuning_head": (AnyMethod("lora", "seq_cls", "reloaded"), head_saved_as_zeros),
    "other_trainers": (Alike("accumulated", 1, 1, method="reward"), losses_summed),
    "evaluation": (Loss("evaluate", "default", 1), summed_losses),
    "evaluation_rows": (Predictions("predict", "default", 2, short_batch=True), kept_duplicates),
    "evaluation_shares": (Gathering("split_list", 9, 2), short_shares),
    "sft": (Sft("default", 2, 1), labelled_prompts),
    "sft_option": (Sft("recomputed", 2, 1), no_checkpointing),
    "packing": (Flattened("llama", "default"), unseparated_rows),
    "packing_step": (Packed("packed", 1, 1), unseparated_rows),
    "packing_labels": (Labels("packed_labels", 1, 1), labelled_prompts),
    "dpo": (Dpo("default", 2, 1), other_beta),
    "dpo_grouping": (Grouping("regrouped_keep_end", 1, 1), cut_to_the_shortest),
    "grpo": (Grpo("grpo", 1, 1), unscaled_rewards),
    "grpo_reuse": (Grpo("clipped", 1, 1), no_clipping),
    "tokenizer": (Tokenizer("wordpiece", "ids"), lost_normalizer),
}


@dataclass(frozen=True)
class WrongTuning(Case):
    check: str
    fault: str

    case = property(lambda self: CASES[self.check][0])
    needs = property(lambda self: self.case.needs)
    ranks = property(lambda self: getattr(self.case, "ranks", 1))

    def plain(self, precision, device):
        return self.case.plain(precision, device)

    def subject(self, rank, device):
        if self.fault != "none":
            CASES[self.check][1]()
        return self.case.subject(rank, device)


FULL = [
    WrongTuning(check, name)
    for check, (_, fault) in CASES.items()
    for name in ("none", fault.__name__)
]
