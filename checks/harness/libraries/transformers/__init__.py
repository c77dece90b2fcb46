"""Hugging Face transformers. Checks never download anything, so the hub is switched off."""

from ...stack import torch, transformers
from ..configs import options_of
from ..library import Library


def build_an_empty_model() -> None:
    """To find the class of one model, many releases import the config of every architecture."""
    with torch.device("meta"):
        transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(num_hidden_layers=0))


LIBRARY = Library(
    "transformers",
    modules=("transformers.modeling_utils", "transformers.models.llama.modeling_llama"),
    after=("accelerate",),
    warm_up=build_an_empty_model,
    variables=lambda device: {"HF_HUB_OFFLINE": "1"},
    state=r"transformers\.(integrations\..*|modeling_utils|trainer.*|training_args)",
    options=lambda: options_of(transformers, "TrainingArguments"),
)
