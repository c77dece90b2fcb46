"""The heads of transformers' models: what each reads, its labels, and the formula of its loss."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ... import models
from ...cases import Skip
from ...stack import Model, Tensor, torch
from . import tiny_models
from .tasks import IGNORED

Batch = dict[str, Tensor]
# Rows have these lengths, and are padded on the right.
LENGTHS = [16, 11, 7]
ROWS, LENGTH = len(LENGTHS), max(LENGTHS)
CLASSES = 5
# Default configs leave these to a checkpoint, and heads need them.
_TOKENS = {"pad_token_id": models.PAD, "decoder_start_token_id": 1}


@dataclass(frozen=True)
class Head:
    # The mappings of the auto classes that have it, as in MODEL_FOR_CAUSAL_LM_MAPPING.
    mappings: tuple[str, ...]
    labels: Callable[[], Batch]
    # A function of the model's outputs and the labels.
    loss: Callable[[Any, Batch], Tensor]
    fields: dict[str, Any] = field(default_factory=dict)

    @property
    def is_causal(self) -> bool:
        return "CAUSAL_LM" in self.mappings

    def architectures(self) -> list[str]:
        return sorted({name for one in self.mappings for name in tiny_models.classes(one)})

    def build(self, architecture: str, device: str, **more: Any) -> Model:
        """Return a tiny model with this head, and with `more` fields in its config."""
        fields = tiny_models.fields_of(architecture, is_decoder=self.is_causal)
        if self.is_causal and fields.get("text_config"):  # the auto class takes the text model
            fields = models.text_model(fields) or fields
        if "num_labels" in self.fields:
            fields = {k: v for k, v in fields.items() if k not in ("id2label", "label2id")}
        fields |= {name: token for name, token in _TOKENS.items() if fields.get(name) is None}
        kind = tiny_models.class_for(fields["model_type"], self.mappings)
        model = tiny_models.build(kind._from_config, {**fields, **self.fields, **more})
        return model.to(device).eval()

    def batch(self, model: Model) -> tuple[Batch, Batch]:
        """Return the model's inputs and its labels, on its device."""
        given = inputs(model)
        if "MASKED_LM" in self.mappings and "input_ids" not in given:
            raise Skip("the check has labels only for text")
        if "MULTIPLE_CHOICE" in self.mappings:
            given = {name: torch.stack([x, x.roll(1, 0)], 1) for name, x in given.items()}
        return _on(model.device, given), _on(model.device, self.labels())


def _on(device: Any, batch: Batch) -> Batch:
    return {name: tensor.to(device) for name, tensor in batch.items()}


def inputs(model: Model) -> Batch:
    """Return a batch of whatever the model mainly reads: text, images or sound."""
    name, config = model.main_input_name, getattr(model.config, "encoder", model.config)
    if config.model_type in ("git", "pp_formulanet"):  # their loss needs both
        return {"input_ids": _tokens(), "pixel_values": images(config)}
    if name == "input_ids":
        return {name: _tokens(), "attention_mask": _mask().long()}
    if name == "pixel_values":
        return {name: images(config)}
    if name == "input_features":
        return {name: _noise(config.num_mel_bins, 2 * config.max_source_positions)}
    if name in ("input_values", "inputs"):
        return {name: _noise(4000)}
    raise Skip(f"the check cannot make {name}")


def images(config: Any) -> Tensor:
    config = getattr(config, "vision_config", None) or config
    side = getattr(config, "image_size", 32)
    return _noise(getattr(config, "num_channels", 3), side, side)


def _noise(*shape: int) -> Tensor:
    return models.normal("noise", ROWS, *shape).float()


def call(model: Model, batch: Batch, **options: Any) -> Any:
    """Call the model with no cache. Where it draws random numbers, they are the same each time."""
    if "use_cache" in inspect.signature(model.forward).parameters:
        options["use_cache"] = False
    tiny_models.start_afresh()
    return model(**{name: tensor.clone() for name, tensor in batch.items()}, **options)


def require_a_result(model: Model, given: Batch) -> None:
    """Raise an error unless the model computes finite values from these inputs, with no labels."""
    if model.config.is_encoder_decoder:
        given = {**given, "decoder_input_ids": _tokens().to(model.device)}
    with torch.no_grad():
        if not call(model, given)[0].isfinite().all():
            raise ValueError("its outputs are not finite")


def _mask() -> Tensor:
    return torch.arange(LENGTH) < torch.tensor(LENGTHS)[:, None]


def _tokens() -> Tensor:
    """Each row ends with the end-of-text token. None has the last, which stands for an image."""
    tokens = models.tokens("rows", (ROWS, LENGTH), "cpu").clamp(max=models.VOCABULARY - 2)
    tokens[range(ROWS), [length - 1 for length in LENGTHS]] = 2
    return tokens.masked_fill(~_mask(), models.PAD)


def _of_each_token(classes: int, prompt: int = 0) -> Callable[[], Batch]:
    def labels() -> Batch:
        chosen = torch.tensor(models.generator("labels").randint(3, classes, (ROWS, LENGTH)))
        chosen[:, :prompt] = IGNORED
        return {"labels": chosen.masked_fill(~_mask(), IGNORED)}

    return labels


def _of_each_row(*values: Any) -> Callable[[], Batch]:
    return lambda: {"labels": torch.tensor(values)}


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits.double().flatten(0, -2), labels.flatten())


def _in_place(outputs: Any, batch: Batch) -> Tensor:
    """Each label belongs to the logits at its own place."""
    return _cross_entropy(outputs.logits, batch["labels"])


def _next_token(outputs: Any, batch: Batch) -> Tensor:
    return _cross_entropy(outputs.logits[:, -LENGTH:-1], batch["labels"][:, 1:])


def _squared_error(outputs: Any, batch: Batch) -> Tensor:
    return (outputs.logits.double().flatten() - batch["labels"]).square().mean()


def _each_class(outputs: Any, batch: Batch) -> Tensor:
    loss = torch.nn.functional.binary_cross_entropy_with_logits
    return loss(outputs.logits.double(), batch["labels"].double())


def _span_labels() -> Batch:
    """The last answer lies outside its row, and so does not count."""
    starts = torch.tensor([3, 5, LENGTH + 4])
    return {"start_positions": starts, "end_positions": starts + 2}


def _span(outputs: Any, batch: Batch) -> Tensor:
    start = _cross_entropy(outputs.start_logits[:-1], batch["start_positions"][:-1])
    return (start + _cross_entropy(outputs.end_logits[:-1], batch["end_positions"][:-1])) / 2


_CLASSES = {"num_labels": CLASSES}
_SEVERAL_CLASSES = {**_CLASSES, "problem_type": "multi_label_classification"}
_OF_ROWS = ("SEQUENCE_CLASSIFICATION", "IMAGE_CLASSIFICATION")
_ANSWER = _of_each_token(models.VOCABULARY - 1, prompt=3)
_SEVERAL = _of_each_row([1.0, 0, 1, 0, 0], [0, 0, 0, 0, 1], [1, 1, 1, 0, 1])
HEADS = {
    "causal": Head(("CAUSAL_LM",), _ANSWER, _next_token),
    "masked": Head(("MASKED_LM",), _ANSWER, _in_place),
    "seq2seq": Head(("SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ"), _ANSWER, _next_token),
    "image_to_text": Head(("IMAGE_TEXT_TO_TEXT", "VISION_2_SEQ"), _ANSWER, _next_token),
    "classes": Head(
        (*_OF_ROWS, "AUDIO_CLASSIFICATION"), _of_each_row(4, 0, 2), _in_place, _CLASSES
    ),
    "several_classes": Head(_OF_ROWS, _SEVERAL, _each_class, _SEVERAL_CLASSES),
    "regression": Head(_OF_ROWS, _of_each_row(0.5, -2.0, 1.0), _squared_error, {"num_labels": 1}),
    "tokens": Head(("TOKEN_CLASSIFICATION",), _of_each_token(CLASSES), _in_place, _CLASSES),
    "span": Head(("QUESTION_ANSWERING",), _span_labels, _span),
    "choice": Head(("MULTIPLE_CHOICE",), _of_each_row(1, 0, 0), _in_place),
}
_OTHER_LOSSES = {
    **dict.fromkeys(["xlm", "xlnet", "cpmant", "gptsan-japanese"], "it predicts masked tokens"),
    "switch_transformers": "it adds the losses of its routers",
    **dict.fromkeys(["prophetnet", "xlm-prophetnet"], "it predicts several tokens ahead"),
}
# For each head, widely used architectures of each kind that has it.
COMMON = {
    "causal": ["llama", "qwen2", "qwen3", "gemma3_text", "phi3", "gpt2", "mixtral"],
    "masked": ["bert", "roberta"],
    "seq2seq": ["t5", "bart", "whisper", "encoder-decoder"],
    "image_to_text": ["llava", "gemma3", "vision-encoder-decoder"],
    "classes": ["llama", "bert", "vit"],
    **{head: ["llama", "bert"] for head in ("several_classes", "regression", "tokens", "span")},
    "choice": ["bert"],
}


def formula(head: Head, model: Model, outputs: Any, labels: Batch) -> Tensor:
    """Return the loss that the outputs and labels should give."""
    # An encoder-decoder model shifts the labels to make its decoder's input, and not again.
    is_shifted = head.loss is _next_token and _has_an_encoder(model.config)
    return _in_place(outputs, labels) if is_shifted else head.loss(outputs, labels)


def why_formula_does_not_apply(head: Head, model: Model) -> str:
    other = head.loss is _next_token and _OTHER_LOSSES.get(model.config.model_type)
    return f"its documented loss is another: {other}" if other else ""


def _has_an_encoder(config: Any) -> bool:
    """The decoder of such a model also has a class of its own, whose labels are shifted already."""
    return bool(config.is_encoder_decoder or hasattr(config, "decoder_layers"))
