"""What --tiny does to a job without any library: its launchers, flags, files and limits."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from driftbisect.model.result import Alteration, Result
from driftbisect.workloads.command.miniature import CANNOT, blind_spots, limits

RANK = """
import json, os, sys, lib
names = "RANK", "WORLD_SIZE", "MASTER_ADDR"
os.write(1, json.dumps([*map(os.environ.get, names), *sys.argv[1:]]).encode() + b"\\n")
"""
FLAGS = """
import argparse, json, lib
parser = argparse.ArgumentParser()
for name, value in json.load(open("flags.json")).items():
    parser.add_argument("--" + name, default=value)
print(json.dumps(vars(parser.parse_args(namespace=parser.parse_args()))))
"""


def printed(result):
    return sorted(json.loads(line) for line in result.log.splitlines() if line.startswith("["))


def altered(result):
    return {one.name: (one.before, one.after) for one in result.alterations}


@pytest.mark.parametrize(
    ("launcher", "asked", "rank_flag"),
    [
        (
            "torch.distributed.run --nnodes 1:4 --nproc-per-node=8 --master_addr node-0 train.py",
            "32",
            None,
        ),
        (
            "torch.distributed.run --standalone --nproc_per_node gpu -m train",
            "one for each GPU",
            None,
        ),
        ("torch.distributed.run --nproc_per_node 1 --node_rank $UNSET train.py", "1", None),
        ("torch.distributed.run --nproc_per_node 4 --no-python python train.py", "4", None),
        (
            "torch.distributed.launch --nproc $(nvidia-smi -L | wc -l)0 train.py",
            "20",
            "--local-rank",
        ),
        ("deepspeed.launcher.runner --include a:0,1@b:2 --module train", "3", "--local_rank"),
        ("deepspeed.launcher.runner --num_gpus=8 --no_local_rank train.py", "8", None),
    ],
)
def test_a_launcher_starts_two_ranks_here(job, launcher, asked, rank_flag):
    job.write("train.py", RANK)
    job.write("train.sh", f"srun -N 2 --label python -m {launcher} --nnodes 'a b' '{{}}'")
    result = job("sh train.sh", tiny=True)
    assert result.outcome == "pass"
    assert printed(result) == [
        [
            rank,
            "2",
            "127.0.0.1",
            *([f"{rank_flag}={rank}"] if rank_flag else []),
            "--nnodes",
            "a b",
            "{}",
        ]
        for rank in "01"
    ]
    assert altered(result)[launcher.split()[0]] == (asked, "2")


def test_the_rank_that_fails_is_the_result_and_ends_the_other(job):
    job.write(
        "train.py", "import os, time, lib\nassert os.environ['RANK'] == '0', 'odd'\ntime.sleep(999)"
    )
    result = job("python -m torch.distributed.run train.py", tiny=True)
    assert (result.outcome, result.message) == ("mismatch", "exit 1, AssertionError: odd")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"max_steps": 9000, "save_steps": 500, "warmup_steps": 100}, [6, 4, 2]),
        (
            {"max_steps": -1, "num_train_epochs": 0.1, "eval_steps": 500, "warmup_steps": 0.03},
            [-1, 1.0, 2, 0.03],
        ),
        ({"gradient_accumulation_steps": 1, "batch_size": 1, "max_length": 100}, [1, 1, 100]),
        ({"micro_batch_size": 4, "batch_size": 128, "max_seq_len": 8192}, [2, 4, 256]),
        ({"train.micro_batch_size": 4, "train.batch_size": 4, "data.max_len": 999}, [2, 2, 256]),
        (
            {"learning_rate": 0.1, "seed": 4096, "lora_r": 64, "checkpointing_steps": "epoch"},
            [0.1, 4096, 64, "epoch"],
        ),
    ],
)
def test_settings_are_cut_by_their_names_and_each_cut_is_listed(job, given, expected):
    job.write("flags.json", json.dumps(given))
    job.write("train.py", FLAGS)
    result = job("python train.py", tiny=True)
    assert list(json.loads(result.log).values()) == expected
    changed = zip(given.items(), expected, strict=True)
    assert altered(result) == {
        n.rpartition(".")[2]: (f"{a:g}", f"{b:g}") for (n, a), b in changed if a != b
    }


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\n\n").encode(),
    ],
)
@pytest.mark.parametrize("name", ["rows.json", "rows.jsonl"])
def test_a_large_file_gives_its_first_rows(job, name, save):
    rows = [{"n": n, "text": "é}],{" * 100} for n in range(3000)]
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    Path(name).write_bytes(
        save(lines if name.endswith("l") else json.dumps(rows, indent=1, ensure_ascii=False))
    )
    read = "[json.loads(r) for r in f if r.strip()]" if name.endswith("l") else "json.load(f)"
    job.write(
        "train.py",
        f"import json, lib\nf = open('{name}', encoding='utf-8-sig')\n"
        f"print([r['n'] for r in {read}])",
    )
    assert printed(job("python train.py", tiny=True)) == [list(range(512))]


def test_nothing_is_left_outside_the_copy(job, tmp_path):
    elsewhere = tmp_path / "runs"
    job.write(elsewhere / "model.bin", "precious")
    job.write("flags.json", json.dumps({"output_dir": str(elsewhere)}))
    job.write(
        "train.py",
        f"{FLAGS}\nopen(parser.parse_args().output_dir + '/model.bin', 'x')\n"
        f"open('{elsewhere}/new', 'w')",
    )
    result = job(
        f"mkdir -p {elsewhere}/a/b; python train.py > {elsewhere}/log; echo 1 > here", tiny=True
    )
    assert result.outcome == "pass"
    assert {path.name: path.read_text() for path in elsewhere.iterdir()} == {
        "model.bin": "precious"
    }
    assert not Path("here").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ssh node-0 python train.py", "`ssh` would use other hosts"),
        ("python -c 'import lib, vllm'", "it imports vllm itself"),
        (
            "python -c 'import lib, time; a = b\"a\" * 10**8; time.sleep(99)'",
            "of memory, most of it in",
        ),
        (
            'python -c \'import lib, time; open("a", "w").write("a" * 10**7); time.sleep(99)\'',
            "it writes over",
        ),
    ],
)
def test_a_job_that_cannot_be_shrunk_is_stopped_with_the_cause(job, monkeypatch, line, cause):
    monkeypatch.setattr(limits, "MOST_MEMORY", 80 << 20)
    monkeypatch.setattr(limits, "MOST_WRITTEN", 8 << 20)
    result = job(line, tiny=True)
    assert result.outcome == "skip"
    assert result.message.startswith(CANNOT) and cause in result.message


def test_a_release_that_the_shrinking_does_not_fit_is_not_blamed_for_that(job):
    trainer = "class Trainer:\n    def __init__(self): pass\nclass TrainingArguments: pass"
    job.install("transformers", "1.0", {"transformers/trainer.py": trainer})
    call = "python -c 'import lib; from transformers.trainer import Trainer; Trainer({})'"
    unfit, refused = (job(call.format(given), tiny=True) for given in ("", "gone=1"))
    assert (unfit.outcome, "loaders.py does not fit this stack" in unfit.message) == ("skip", True)
    assert (refused.outcome, "TypeError" in refused.message) == ("crash", True)


def test_what_gave_way_is_not_exercised(job):
    source = "def apply_liger_kernel_to_llama(): 1 / 0\ndef other(): pass"
    job.install(
        "liger-kernel",
        "1.0",
        {"liger_kernel/transformers/monkey_patch.py": source},
    )
    watched = replace(job.environment.variant, watched=frozenset(["liger-kernel"]))
    job.environment = replace(job.environment, variant=watched)
    code = "import lib; from liger_kernel.transformers import monkey_patch as m; m.other()"
    assert job(f"python -c '{code}'", tiny=True).ran == {"liger-kernel": True}
    result = job(f"python -c '{code}; m.apply_liger_kernel_to_llama()'", tiny=True)
    assert (result.outcome, result.ran) == ("pass", {"liger-kernel": False})


def test_a_default_that_changes_is_not_hidden_by_cutting_both_to_one_size():
    def run(kind, before):
        cut = Alteration(kind=kind, name="max_length", before=before, after="256")
        return Result(case="run", outcome="pass", alterations=[cut])

    hidden = blind_spots.hidden_difference(run("training", "1024"), run("training", "2048"))
    assert hidden == "at full size, max_length changes from 1024 to 2048"
    assert not blind_spots.hidden_difference(run("training", "1024"), run("training", "1024"))
    assert not blind_spots.hidden_difference(run("output", "1024"), run("output", "2048"))
