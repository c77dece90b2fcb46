"""Jobs for large models and many GPUs, in miniature on the CPU."""

import csv
import json
import shutil
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from support.servers import Server
from support.stack import SHARED

pytestmark = pytest.mark.real

EXAMPLE = Path(__file__).parents[2] / "examples" / "llama-7b"
OLD = ["deepspeed==0.14.1", *SHARED]
NEWER = [
    *("deepspeed==0.18.6", "torch==2.5.1", "transformers==4.57.1", "accelerate==1.11.0"),
    *("peft==0.18.0", "datasets==4.0.0", "--with=wandb", "--with=mlflow-skinny", "--device=cpu"),
]
STACKS = pytest.mark.parametrize(
    "stack", [OLD, pytest.param(NEWER, marks=pytest.mark.slow)], ids=["old", "newer"]
)


@pytest.fixture
def tiny(real):
    """Runs a command in miniature, in a folder with the example and the jobs of `tiny/`."""
    for folder in (EXAMPLE, Path(__file__).with_name("tiny")):
        shutil.copytree(folder, real.folder, dirs_exist_ok=True)

    def run(stack, command):
        done = real("check", *stack, "--tiny", "--run", command)
        (done.result,) = done.results
        done.log = done.result["log_file"] and (done.out / done.result["log_file"]).read_text()
        done.altered = {a["name"]: (a["before"], a["after"]) for a in done.report["alterations"]}
        return done

    return run


@STACKS
def test_models_and_data_shrink_however_they_are_loaded(real, tiny, stack):
    adapter = {
        "peft_type": "LORA",
        "base_model_name_or_path": "model",
        "r": 8,
        "target_modules": ["q_proj"],
        "layers_to_transform": [30],
    }
    real.write("adapter/adapter_config.json", json.dumps(adapter))
    rows = [{"n": n, "text": 'é, "quoted"\n' * 150} for n in range(10_000)]
    real.write("small.jsonl", "".join(json.dumps({"n": n}) + "\n" for n in range(10_000)))
    real.write("large.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    real.write("corpus/train.jsonl", "".join(json.dumps(row) + "\n" for row in rows[:1000]))
    real.write("corpus/test.jsonl", json.dumps(rows[0]))
    real.write("array.json", json.dumps(rows, indent=1, ensure_ascii=False))
    real.write("object.json", json.dumps(dict(enumerate(rows)), indent=1))
    with (real.folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])

    run = tiny(stack, "python loading.py")
    assert run.code == 0
    assert json.loads(run.log.partition("seen ")[2].splitlines()[0]) == {
        "loaded": [64, 2, 32000, "model", "sdpa"],
        "equal twice": True,
        "head": [3, 64, True],
        "built": [64, 2, 32000, 4],
        "t5": [1, 3, 32128],
        "adapter": [["1", 64, 8, True]],
        "adapter alone": [True],
        "own adapter": [2.0],
        "small.jsonl": [512, 511, 128, 512, 512, 52],
        "large.jsonl": [512, 511, 128, 512, 512, 52],
        "splits": {"train": 512, "test": 1},
        "array": 511,
        "table": {**rows[511], "n": "511"},
        "object": 10_000,
        "attention": [True] * 3,
        "optional import": "failed",
    }
    assert run.altered["llama.hidden_size"] == ("4096", "64")
    assert run.altered["attn_implementation"] == ("flash_attention_2", "sdpa")


ZERO = {
    "train_batch_size": 512,
    "train_micro_batch_size_per_gpu": 16,
    "optimizer": {"type": "AdamW", "params": {"lr": 1e-3, "weight_decay": 0.1}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 1000}},
    "fp16": {"enabled": True, "initial_scale_power": 32},
}
SLURM = "srun -N 2 torchrun --nnodes=2 --nproc_per_node 8 --rdzv_endpoint node-0.invalid:29500"


@pytest.mark.parametrize(
    ("stack", "launcher", "zero"),
    [
        (OLD, "deepspeed --hostfile hosts --num_nodes 2 --num_gpus 8", {"stage": 2}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (OLD, SLURM, None),
                (NEWER, "python -m torch.distributed.run --nnodes 2 --nproc-per-node=8", None),
                (NEWER, SLURM, {"stage": 3, "offload_optimizer": {"device": "nvme"}}),
            ]
        ),
    ],
)
def test_a_loop_for_a_cluster_trains_on_two_cpu_ranks(real, tiny, stack, launcher, zero):
    real.write("hosts", "node-0.invalid slots=8\nnode-1.invalid slots=8\n")
    real.write("zero.json", json.dumps({**ZERO, "zero_optimization": zero}))
    run = tiny(stack, f"{launcher} by_hand.py {'--deepspeed zero.json' if zero else ''}")

    assert (run.code, run.result["violations"]) == (0, [])
    assert not {"gradient", "update", "data"} & run.result["rules_not_judged"].keys()
    assert "the end of a data loader" in run.result["extent"]
    assert ("16", "2") in run.altered.values()
    if zero:
        assert (
            f"ZeRO-{zero['stage']} really sharded: rank 0 trained 2,073,760 of 4,147,520"
            in run.stdout
        )
        assert run.altered["train_batch_size"] == ("512", "8")
        assert run.altered["reduce_bucket_size"] == ("500000000", str(32000 * 64))


@pytest.mark.parametrize(
    ("stack", "trackers", "is_absolute"),
    [
        (OLD, "", True),
        pytest.param(OLD, "", False, marks=pytest.mark.slow),
        pytest.param(NEWER, "wandb mlflow", True, marks=pytest.mark.slow),
        pytest.param(NEWER, "wandb mlflow", False, marks=pytest.mark.slow),
    ],
)
def test_a_checkpoint_stays_as_it_was_and_no_request_arrives(
    real, tiny, stack, trackers, is_absolute
):
    folder, requests = real.folder / "runs", []
    for name in ("model.safetensors", "optimizer.pt", "pytorch_model.bin", "trainer_state.json"):
        real.write(f"runs/checkpoint-500/{name}", "weeks of training " * 100_000)
    real.write("runs/model-00001-of-00002.safetensors", "the final model " * 100_000)
    real.write("runs/config.json", "{}")

    def content():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    class Listener(BaseHTTPRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline())

    before = content()
    with Server(Listener) as server:
        where = folder if is_absolute else folder.name
        run = tiny(
            stack, f"HF_ENDPOINT={server.url} python publishing.py {where} {server.url} {trackers}"
        )
    assert (run.code, requests, content() == before) == (0, [], True)
    assert "a save" in run.result["extent"]
    assert run.altered["pushing to the hub"] == ("on", "off")
    # By its full path, it is stopped once it has trained, before it would remove the old weights.
    assert "came to its end" in run.log or "It was stopped before it would" in run.result["extent"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (
            "[torch.nn.Linear(16384, 16384) for _ in range(999)]",
            "Linear.weight of the shape [16384, 16384]",
        ),
        pytest.param("torch.cuda.Stream()", "needs a GPU", marks=pytest.mark.slow),
        pytest.param(
            "w = torch.nn.Linear(1, 1); (0 * w(torch.ones(1).cuda())).backward();"
            "torch.optim.SGD(w.parameters(), 1).step()",
            "no gradient is a number other than zero",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "import huggingface_hub as hub; hub.hf_hub_download('team/ours', 'model.safetensors')",
            "downloads model.safetensors of team/ours",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_job_that_cannot_be_shrunk_is_told_why(tiny, code, cause):
    run = tiny(OLD, f'python -c "import torch; {code}"')
    assert (run.code, run.result["outcome"]) == (3, "skip")
    assert "cannot run in miniature" in run.result["message"] and cause in run.result["message"]


@pytest.mark.slow
@pytest.mark.parametrize(("torch", "version"), [("2.5.1", 1), ("2.11.0", 2)])
def test_fsdp_really_shards(real, tiny, torch, version):
    fsdp = {
        "fsdp_version": version,
        "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
        "fsdp_state_dict_type": "FULL_STATE_DICT",
    }
    config = {
        "distributed_type": "FSDP",
        "num_machines": 4,
        "num_processes": 32,
        "fsdp_config": fsdp,
    }
    real.write(
        "fsdp.yaml",
        json.dumps(
            {**config, "compute_environment": "LOCAL_MACHINE", "main_process_ip": "node-0.invalid"}
        ),
    )
    stack = [f"torch=={torch}", "transformers==4.57.1", "accelerate==1.11.0", "--device=cpu"]
    run = tiny(
        stack,
        "accelerate launch --config_file fsdp.yaml train.py --model model --output_dir o --fp16",
    )
    assert (run.code, run.altered["accelerate"]) == (0, ("32", "2"))
    assert f"FSDP{version} really sharded: rank 0 trained 2,073,760 of 4,147,520" in run.stdout
