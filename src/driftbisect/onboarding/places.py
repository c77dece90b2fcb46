"""Reads from the words of a path, or of an extra's name, what people keep there."""

import re
from pathlib import Path

_OTHER_HARDWARE = re.compile(
    r"amd|apple|ascend|directml|gaudi|habana|hpu|intel|ipex|jetson|mac|macos|metax|mlu|mlx|mps|musa"
    r"|neuron|npu|osx|rocm|tpu|win|windows|xla|xpu"
)
_NO_STACK = re.compile(r"docs?|documentation|sphinx|website|fixtures?")
_SIDELINE = re.compile(
    r"api|apps?|archived?|bench|benchmarks?|ci|demos?|deploy|deployment|deprecated|dev|eval"
    r"|evaluation|examples?|external|infer|inference|legacy|lint|min|minimum|notebooks?|old|oldest"
    r"|quality|serve|server|serving|sglang|vllm|test|testing|tests|third|thirdparty|ui|vendor|vendored|web|webui"
)
_TRAINING = re.compile(r"(pre|post)?train(ing)?|(fine)?tun(e|ing)|sft")
# A folder that only holds the requirements of the project around it.
_OF_REQUIREMENTS = re.compile(r"requirements?|reqs?|deps|dependencies|envs?|environments?")


def is_for_other_hardware(name: object) -> bool:
    """The checks run on Linux, on a CPU or on NVIDIA's GPUs."""
    return _has(_OTHER_HARDWARE, name)


def is_documentation(name: object) -> bool:
    return _has(_NO_STACK, name)


def is_a_sideline(name: object) -> bool:
    """Return whether it serves something else than training, such as tests or a demo."""
    return is_documentation(name) or _has(_SIDELINE, name)


def is_for_training(name: object) -> bool:
    return _has(_TRAINING, name)


def project_of(file: Path) -> Path:
    """Return the folder of the project whose requirements the file lists."""
    holders = [folder for folder in file.parents if _OF_REQUIREMENTS.fullmatch(folder.name)]
    return (holders[-1] if holders else file).parent


def _has(word: re.Pattern[str], name: object) -> bool:
    return any(map(word.fullmatch, re.findall("[a-z]+", str(name).lower())))
