"""Cuts the job's settings wherever a library sees them.

That is in flags, YAML files and transformers' arguments, and in calls of schedules and tokenizers.
"""

from __future__ import annotations

import inspect
import re
from typing import Any

from ..patching import Function, after_import, wrap, wrap_on_import
from . import sizes
from .reporting import altered
from .settings import cut


def install() -> None:
    wrap_on_import("argparse", "ArgumentParser.parse_known_args", _parse_flags)
    wrap_on_import("transformers.hf_argparser", "HfArgumentParser.parse_dict", _parse_dict)
    wrap_on_import(
        "transformers.training_args", "TrainingArguments.__post_init__", _check_arguments
    )
    wrap_on_import("yaml", "load", _read_yaml)
    wrap_on_import("datasets.arrow_dataset", "Dataset.map", _map_rows)
    after_import("transformers.optimization", _cut_schedules)
    after_import("transformers.tokenization_utils_base", _cut_lengths)
    wrap_on_import("accelerate.accelerator", "Accelerator.__init__", _cut_options)


def _parse_flags(usual: Function, *arguments: Any, **options: Any) -> Any:
    flags, rest = usual(*arguments, **options)
    if not hasattr(flags, "training_script"):  # see launchers.py for those of accelerate
        cut(vars(flags))
    return flags, rest


def _parse_dict(usual: Function, *arguments: Any, **options: Any) -> Any:
    groups = usual(*arguments, **options)
    for group in groups:
        cut(vars(group))
    return groups


def _read_yaml(usual: Function, *arguments: Any, **options: Any) -> Any:
    content = usual(*arguments, **options)
    sections = [content]
    for section in sections:
        if isinstance(section, dict) and all(isinstance(name, str) for name in section):
            cut(section)
            inner = (one for one in section.values() if isinstance(one, dict))
            sections += [one for one in inner if not any(one is seen for seen in sections)]
    return content


def _check_arguments(usual: Function, arguments: Any) -> None:
    settings = vars(arguments)
    cut(settings)
    altered("output", "push_to_hub", arguments.push_to_hub, False)
    if settings["report_to"] not in (None, "none", ["none"], []):
        altered("output", "report_to", settings["report_to"], "none")
    settings.update(push_to_hub=False, report_to="none")
    usual(arguments)
    cut(settings.get("fsdp_config") or {})


def _cut_options(usual: Function, *arguments: Any, **options: Any) -> Any:
    cut(options)
    return usual(*arguments, **options)


def _map_rows(usual: Function, *arguments: Any, **options: Any) -> Any:
    """So few rows are not worth a process."""
    if (count := options.pop("num_proc", None)) and count > 1:
        altered("output", "num_proc", count, 1)
    return usual(*arguments, **options)


def _cut_schedules(optimization: Any) -> None:
    def schedule(usual: Function, *arguments: Any, **options: Any) -> Any:
        call = inspect.signature(usual).bind(*arguments, **options)
        warm_up = {k: v for k, v in call.arguments.items() if k == "num_warmup_steps"}
        cut(warm_up)
        call.arguments.update(warm_up)
        return usual(*call.args, **call.kwargs)

    for name in [name for name in vars(optimization) if re.match(r"get_\w*schedule", name)]:
        wrap(optimization, name, schedule)


def _cut_lengths(tokenization: Any) -> None:
    def strategies(usual: Function, *arguments: Any, **options: Any) -> Any:
        padding, truncation, length, *rest = usual(*arguments, **options)
        if length and length > sizes.LENGTH and truncation.value != "do_not_truncate":
            altered("training", "the tokenizer's max_length", length, sizes.LENGTH)
            length = sizes.LENGTH
        return padding, truncation, length, *rest

    wrap(tokenization.PreTrainedTokenizerBase, "_get_padding_truncation_strategies", strategies)
