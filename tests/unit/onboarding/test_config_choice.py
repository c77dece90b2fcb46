import json

from driftbisect.onboarding import config_choice
from driftbisect.workloads.checks.library_configs import Reader


def zero(stage, **more):
    return json.dumps({"zero_optimization": {"stage": stage}, **more})


def choose(files):
    choice = config_choice.choose(files, Reader())
    return [str(config.file) for config, _ in choice.configs], choice


def test_a_config_file_may_have_any_name_and_what_only_quotes_one_is_none(write):
    files = {
        "a.conf": f"\ufeff// ours\r\n{zero(1)}",
        "zero2": zero(2),
        "launch.cfg": "distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 2}",
        "README.md": f"Use this:\n{zero(3)}",
        "train.py": f"config = {zero(3)}",
        "runs.jsonl": f"{zero(3)}\n{zero(3)}",
    }
    chosen, choice = choose(write(files))
    assert (chosen, choice.remarks) == (["launch.cfg", "a.conf", "zero2"], [])
    assert choice.used == {"accelerate", "deepspeed"}


def test_those_that_scripts_name_come_first_and_other_hardware_loses_its_name(write):
    files = {
        "ascend/z.json": zero(2, gradient_clipping=2),
        "configs/a.json": zero(0),
        "configs/b.json": zero(1),
        "configs/copy.json": zero(1),
        "configs/gpu/z.json": zero(2),
        "configs/old/c.json": zero(3, gradient_clipping=2),
        "configs/new/c.json": zero(3),
        "ascend/run.sh": "train --deepspeed ascend/z.json",
        "run.sh": 'train --deepspeed "$ROOT/old/c.json" --data data.json',
        "README.md": "See `configs/b.json`.",
    }
    chosen, choice = choose(write(files))
    assert chosen == [
        "configs/old/c.json",
        "configs/b.json",
        "configs/a.json",
        "configs/gpu/z.json",
    ]
    assert [why for _, why in choice.configs][:2] == ["named in 1 script", "named in 1 document"]
    for left_out in ["ascend/z.json", "configs/copy.json", "configs/new/c.json"]:
        assert left_out in "".join(choice.remarks)


def test_of_too_many_files_each_kind_is_kept(write):
    files = {f"a{n}.json": zero(2, gradient_clipping=n) for n in range(config_choice.MOST_FILES)}
    chosen, choice = choose(write(files | {"z.json": zero(3)}))
    assert chosen == [*list(files)[:-1], "z.json"]
    assert list(files)[-1] in choice.remarks[0]
