from unittest.mock import MagicMock, Mock

import pytest

from driftbisect.config import matrix_file
from driftbisect.machine import hardware
from driftbisect.model import case_id
from driftbisect.model.variant import ConfigFile
from driftbisect.util import paths
from driftbisect.util.errors import Error, UsageError
from driftbisect.workloads import base
from driftbisect.workloads.changes import Changes
from driftbisect.workloads.checks.client import Checks
from driftbisect.workloads.checks.of_a_config import ChecksOfAConfig
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.settings import ProjectChecks

IDS = ["zero[stage2,fp32]", "zero[stage3,bf16,offload]", "ddp[fp32]"]


@pytest.mark.parametrize(
    ("expression", "chosen"),
    [
        ("", [0, 1, 2]),
        ("FP32", [0, 2]),
        ("zero and not offload", [0]),
        ("ddp or stage3 and bf16", [1, 2]),
        ("not(ddp or stage3)", [0]),
        ("zero[stage2,fp32]", [0]),
        ("it's", []),
    ],
)
def test_expressions_select_as_in_pytest(expression, chosen):
    assert case_id.select(expression, IDS) == [IDS[i] for i in chosen]


@pytest.mark.parametrize("expression", ["zero and", "zero ddp", "(zero", "zero (ddp)", "()"])
def test_a_broken_expression_is_refused(expression):
    with pytest.raises(UsageError, match="Cannot read -k"):
        case_id.select(expression, IDS)


def cases(expression=None, suite=None):
    options = CheckOptions(expression=expression, suite=suite)
    return list(Checks(options, ProjectChecks(), hardware.detect("cpu"), None).cases)


def test_keywords_choose_from_every_case_unless_a_suite_is_given():
    assert cases("zero[stage2,bf16,adamw,accum1,ranks1") != []
    with pytest.raises(UsageError, match="no case of the quick suite"):
        cases("zero[stage2,bf16,adamw,accum1,ranks1", "quick")


@pytest.mark.parametrize(("expression", "has_trl"), [(None, False), ("sft", True)])
def test_trl_is_installed_only_for_cases_that_were_asked_for(expression, has_trl):
    options = CheckOptions(expression=expression)
    checks = Checks(options, ProjectChecks(), hardware.detect("cpu"), None)
    assert ("trl" in base.requirements(checks)) == has_trl
    assert any(case.startswith("sft") for case in base.usual_cases(checks, asked_for=["trl"]))


def test_no_selection_adds_a_library_that_an_older_stack_or_a_cpu_cannot_have():
    checks = Checks(CheckOptions(suite="full"), ProjectChecks(), hardware.detect("cpu"), None)
    assert {"liger-kernel", "bitsandbytes", "flash-attn"}.isdisjoint(base.requirements(checks))
    assert "kernels[rope,fp32]" in base.usual_cases(checks, asked_for=["liger-kernel"])
    qlora = Checks(CheckOptions(expression="qlora"), ProjectChecks(), hardware.detect("cpu"), None)
    assert "peft" in base.requirements(qlora)


def test_quick_holds_each_stage_in_full_and_in_half_precision():
    quick = cases()
    for stage in range(4):
        assert f"zero[stage{stage},fp32,sgd,accum4,ranks2]" in quick
        assert f"zero[stage{stage},bf16,adamw,accum4,ranks2]" in quick
    assert "zero[stage2,bf16,adamw,accum4,ranks2,offload]" in quick
    assert set(quick) < set(cases(suite="full"))


def test_a_comparison_runs_only_what_reaches_the_teams_packages_and_files():
    def chosen(*packages, **options):
        machine = hardware.detect("cpu")
        checks = Checks(CheckOptions(**options), ProjectChecks(), machine, None, packages)
        return {name: case.needs for name, case in checks.cases.items()}

    without_deepspeed = chosen("torch", "transformers")
    assert "drift[llama]" in without_deepspeed
    assert not any({"deepspeed", "datasets"} & set(needs) for needs in without_deepspeed.values())

    own_file = chosen("torch", "deepspeed", ds_configs=(paths.DATA / "ds_configs" / "zero3.json",))
    with_deepspeed = [case for case, needs in own_file.items() if "deepspeed" in needs]
    assert with_deepspeed and all("zero3.json" in case for case in with_deepspeed)

    with pytest.raises(Error, match="No check covers any of these packages: flask"):
        chosen("flask")


def for_a_change(changed, files, **options):
    """Return the cases for stacks of the usual libraries, of which these files differ."""
    held = frozenset({"numpy", "torch", "transformers", "accelerate", "datasets", "deepspeed"})

    def environment(release):
        listed = [MagicMock(hash=Mock(value=release), __str__=lambda _, f=f: f) for f in files]
        return Mock(packages=lambda: {name: Mock(files=listed) for name in changed})

    checks = Checks(CheckOptions(**options), ProjectChecks(), hardware.detect("cpu"), None, held)
    return checks.for_changes(Changes(frozenset(changed), held, lambda: map(environment, "12")))


def test_a_change_of_one_library_runs_its_cases_and_those_about_its_changed_files():
    of_datasets = for_a_change(["datasets"], ["datasets/iterable_dataset.py"])
    assert {case.partition("[")[0] for case in of_datasets} == {"stream"}
    assert set(for_a_change(["datasets"], ["datasets/hub.py"])) < set(of_datasets)


def test_a_change_of_any_other_package_drops_no_case():
    assert "drift[llama]" in for_a_change(["datasets", "safetensors"], [])


def test_a_changed_file_adds_nothing_that_the_teams_own_config_rules_out():
    gate, changed = "moe[gate,top3,capacity1.0]", (["deepspeed"], ["deepspeed/moe/layer.py"])
    assert gate in for_a_change(*changed)
    assert gate not in for_a_change(*changed, ds_configs=(paths.DATA / "ds_configs/zero3.json",))


def test_two_files_to_blame_share_the_cases_that_differ_only_in_what_the_files_set(tmp_path):
    def blamed(name, *texts):
        files = [ConfigFile(name, text.encode(), tmp_path) for text in texts]
        return ChecksOfAConfig(files, CheckOptions(), ProjectChecks(), hardware.detect("cpu"), None)

    cases = blamed("a.json", '{"steps_per_print": 1}', '{"bf16": {"enabled": true}}').cases
    assert cases["zero[a.json,accum4,ranks2]"].wording.subject == "DeepSpeed training"
    with pytest.raises(UsageError, match="only the files of accelerate and deepspeed"):
        blamed("a.yaml", "lr: 1", "lr: 2")


def test_the_watch_follows_the_users_own_libraries_too(tmp_path):
    (tmp_path / "mine/libraries/My_Lib").mkdir(parents=True)
    (tmp_path / "mine/libraries/My_Lib/library.toml").touch()
    (tmp_path / "matrix.toml").write_text('checks = ["mine"]')
    packages = matrix_file.load(tmp_path / "matrix.toml").watch.packages
    assert {"deepspeed", "tokenizers", "liger-kernel"} < set(packages)
    assert packages[-1] == "my-lib" and "datasets" not in packages
