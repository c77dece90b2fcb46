"""Which of the listed bugs a config file rules out."""

import copy

import pytest

from driftbisect.known_bugs import bug_list
from driftbisect.known_bugs.bug_list import Needs
from driftbisect.known_bugs.reach import reaches
from harness.libraries.accelerate import config_file as accelerate
from harness.libraries.deepspeed import config_file as deepspeed
from harness.libraries.library import BadConfig

CLIPPING, BF16 = Needs(keys=["gradient_clipping"]), Needs(dtype=["bf16"])
OFFLOAD = Needs(keys=["zero_optimization.offload_optimizer.device"])


def is_reached(library, contents, needs):
    bug = bug_list.load().bugs["zero2-accumulation"].model_copy(update={"needs": needs})
    return reaches(bug, library.traits(library.read(copy.deepcopy(contents))))


@pytest.mark.parametrize(
    ("zero", "needs", "expected"),
    [
        ({"stage": 2}, Needs(stage=[2]), True),
        ({"stage": "auto"}, Needs(stage=[2]), True),
        ({"stage": 3}, Needs(stage=[2]), False),
        ({"offload_optimizer": {"device": "none"}}, OFFLOAD, False),
        ({"offload_optimizer": {"device": "cpu"}}, OFFLOAD, True),
        ({"cpu_offload": True}, OFFLOAD, True),
    ],
)
def test_a_deepspeed_file(zero, needs, expected):
    assert is_reached(deepspeed, {"zero_optimization": zero}, needs) == expected


@pytest.mark.parametrize(
    ("top", "section", "needs", "expected"),
    [
        ({}, {"gradient_clipping": 1.0}, CLIPPING, True),
        ({}, {"gradient_clipping": 0.0}, CLIPPING, False),
        ({}, {}, CLIPPING, True),  # accelerate's default is to clip
        ({}, {"deepspeed_config_file": {"gradient_clipping": "auto"}}, CLIPPING, True),
        ({"mixed_precision": "fp16"}, {}, BF16, False),
        ({"mixed_precision": False}, {}, BF16, False),
        ({"mixed_precision": "fp8"}, {}, BF16, True),
        ({}, {}, BF16, True),
        ({}, {"offload_optimizer_device": "cpu"}, OFFLOAD, True),
        ({"distributed_type": "MULTI_GPU"}, {}, Needs(), False),
    ],
)
def test_an_accelerate_file_rules_out_only_what_it_states(top, section, needs, expected):
    file = {"distributed_type": "DEEPSPEED", "deepspeed_config": {"zero_stage": 2, **section}}
    assert is_reached(accelerate, file | top, needs) == expected


def test_an_empty_distributed_type_is_not_taken_for_no_deepspeed():
    with pytest.raises(BadConfig, match="no distributed_type"):
        accelerate.read({"distributed_type": None, "deepspeed_config": {"zero_stage": 2}})
