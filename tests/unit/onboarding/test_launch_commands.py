from pathlib import Path

import pytest
import tomli

from driftbisect.onboarding import job_cell, launch_commands

LAUNCH = "torchrun --nproc_per_node 8 train.py --lr 1e-5"


def block(code):
    return f"Train it:\n\n```bash\n{code}\n```\n"


@pytest.fixture
def found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def find(files):
        files = {"train.py": "", "eval.py": "", **files}
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return [launch.command for launch in launch_commands.find(sorted(map(Path, files)))]

    return find


@pytest.mark.parametrize(
    "readme",
    [
        block(f"pip install -e .\n$ {LAUNCH}  # takes a day"),
        block("torchrun --nproc_per_node 8 \\ \n    train.py \\\n    --lr 1e-5"),
        block(f"nohup uv run {LAUNCH} &"),
        block(LAUNCH.replace(" train", " \\\n train")).replace("\n", "\r\n").encode("utf-8-sig"),
        block(LAUNCH).encode("utf-16"),
    ],
)
def test_a_command_is_read_as_people_write_it(found, readme):
    assert found({"README.md": readme}) == [LAUNCH]


@pytest.mark.parametrize(
    "code",
    [
        "torchrun eval.py --lr 1",
        "python -m pip install trainer",
        "python search.py --train_set ours",
        "deepspeed --help",
        pytest.param('A="b" ' * 60 + "make", id="many variables"),
        pytest.param("a" * 500_000, id="a long line"),
        f"# {LAUNCH}",
        f"HF_TOKEN=hf_{'a1B2' * 9} {LAUNCH}",
    ],
)
def test_other_commands_and_those_with_a_token_are_passed_over(found, code):
    assert found({"README.md": f"Run {LAUNCH} or\n{block(code)}"}) == []


@pytest.mark.parametrize(
    "rival",
    [
        {"README.md": block("torchrun train.py --data <your data>")},
        {"README.md": block("torchrun train.py --deepspeed gone.json")},
        {"a.sh": "torchrun train.py --model $1"},
        {"a.sh": f"conda activate ours\n{LAUNCH}"},
        {"npu.sh": LAUNCH},
        {"tests/a.sh": LAUNCH},
        {"a.sh": "python train.py"},
    ],
)
def test_the_command_that_can_run_as_it_is_comes_first(found, rival):
    script = f'LR=${{1:-1e-5}}\nif [ "$DEBUG" ]; then set -x; fi\n{LAUNCH} --lr $LR'
    first, *others = found({**rival, "scripts/go.sh": script})
    assert (first, len(others)) == ("bash scripts/go.sh", 1)


def test_a_script_runs_where_its_files_are(found):
    files = {"my job/sft.py": "", "my job/go.sh": "deepspeed sft.py"}
    assert found(files) == ["cd 'my job' && bash go.sh"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_cell_is_turned_on_as_the_user_has_edited_it(newline):
    cell = '[cells.job]\nrun = "a # b"\nwith = [\n  "c",\n]\n'
    text = f"# mine\n{job_cell.commented(cell)}\n# [cells.other]\n".replace('"c"', '"d"')
    on = job_cell.turned_on(text.replace("\n", newline), "ignored")
    assert tomli.loads(on) == {"cells": {"job": {"run": "a # b", "with": ["d"]}}}
    assert on.startswith(f"# mine{newline}[cells.job]") and "# [cells.other]" in on
