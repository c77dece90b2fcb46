import json

import tomli
import yaml

from support import git
from support.index import source_tree, wheel

ZERO2 = json.dumps({"zero_optimization": {"stage": 2}})
UV_LOCK = """
version = 1
[[package]]
name = "models"
version = "1"
source = { virtual = "." }
dependencies = [{ name = "deepspeed" }]
[[package]]
name = "deepspeed"
version = "0.17.5"
source = { registry = "https://example.invalid/simple" }
"""
FOUND = {
    "train/uv.lock": UV_LOCK,
    'configs/é "2".json': ZERO2,
    "configs/half.json": '{"fp16": {"enabled": true}}',
    "launch.yml": "distributed_type: MULTI_GPU\nmixed_precision: bf16",
}
PASSED_OVER = {
    ".gitignore": "runs/",
    "runs/zero.json": ZERO2,
    "env/pyvenv.cfg": "",
    "env/share/zero.json": ZERO2,
    "env/uv.lock": UV_LOCK,
    "trainer_state.json": '{"train_batch_size": 8, "fp16": true}',
    "results.json": json.dumps({"config": json.loads(ZERO2)}),
    "hydra.yaml": "launcher:\n  distributed_type: MULTI_GPU",
}
REMARKED_ON = {
    "demo/requirements.txt": "torch",
    "configs/stage9.json": '{"zero_optimization": {"stage": 9}}',
    "configs/old/half.json": ZERO2,
    "tpu.yaml": "distributed_type: XLA",
}


def test_init_finds_files_by_content_and_overwrites_nothing(tool):
    for name, text in (FOUND | PASSED_OVER | REMARKED_ON).items():
        tool.write(name, text)
    git.git(tool.folder, "init")
    matrix = tool.folder / "version_matrix.toml"
    workflow = tool.folder / ".github/workflows/driftbisect.yml"

    run = tool("init", "--action", "team/tool@v1")
    assert run.code == 0
    assert tomli.loads(matrix.read_text())["cells"]["upgrade"] == {
        "compare": "train/uv.lock",
        "ds_config": ["configs/half.json", 'configs/é "2".json'],
        "accelerate_config": ["launch.yml"],
    }
    assert [name for name in PASSED_OVER | REMARKED_ON if name in run.stdout] == list(REMARKED_ON)
    assert len(workflow.read_text().splitlines()) <= 25
    checkout, action = yaml.safe_load(workflow.read_text())["jobs"]["driftbisect"]["steps"]
    assert (checkout["with"]["fetch-depth"], action) == (0, {"uses": "team/tool@v1"})

    matrix.write_text("# mine")
    before = workflow.read_text()
    again = tool("init")
    assert (again.code, matrix.read_text(), workflow.read_text()) == (0, "# mine", before)
    assert 'compare = "train/uv.lock"' in again.stdout


def test_init_says_what_is_missing_and_writes_nothing(tool):
    def refusal(*arguments):
        run = tool("init", *arguments)
        assert run.code == 2
        return run.stderr

    assert "OWNER/REPOSITORY@COMMIT" in refusal("--action", "team/tool@v1\n      - run: id")
    assert "in a git repository" in refusal()
    git.git(tool.folder, "init")
    tool.write("requirements.txt", "flask==3.0.0")
    assert "no training stack" in refusal()
    assert "Cannot read pins.txt" in refusal("pins.txt")
    assert sorted(file.name for file in tool.folder.iterdir()) == [".git", "requirements.txt"]


def test_init_waives_what_needs_a_gpu_and_schedules_a_run_for_floors(tool):
    tool.write("requirements.txt", "torch>=2\nflash-attn==2.8.3")
    git.git(tool.folder, "init")
    assert tool("init", "--action", "team/tool@v1").code == 0
    cell = tomli.loads((tool.folder / "version_matrix.toml").read_text())["cells"]["upgrade"]
    assert cell == {"compare": "requirements.txt", "untested": ["flash-attn"]}
    weekly = yaml.safe_load((tool.folder / ".github/workflows/driftbisect-weekly.yml").read_text())
    step = weekly["jobs"]["driftbisect-weekly"]["steps"][-1]
    assert step["with"]["command"].startswith("matrix --since 2")


def test_init_asks_the_back_end_of_a_project_that_does_not_list_its_packages(tool):
    built = wheel("ours", "1", {}, requires=["tqdm", "deepspeed==0.17.5; extra == 'zero'"])
    files = source_tree("ours", "1", built, "open('left-behind', 'w')")
    git.commit(tool.folder, files | {"setup.py": b"# computes its list"})
    assert tool("init").code == 0
    assert 'compare = "setup.py[zero]"' in (tool.folder / "version_matrix.toml").read_text()
    assert not list(tool.folder.glob(".github/workflows/*weekly*"))  # nothing floats
    assert git.git(tool.folder, "status", "--short").split()[1::2] == [
        ".github/",
        "version_matrix.toml",
    ]


def test_only_try_runs_the_job_and_a_job_that_does_not_train_stays_off(tool, index):
    index.add("deepspeed", "1.0")
    tool.write("requirements.txt", "deepspeed==1.0")
    tool.write("train.py", "import deepspeed\nprint('it ran')")
    tool.write("train.sh", "python train.py")
    git.git(tool.folder, "init")
    matrix = tool.folder / "version_matrix.toml"

    assert "bash train.sh   from train.sh" in tool("init").stdout
    assert not (tool.folder / "driftbisect-out").exists()
    assert '# run = "bash train.sh"' in matrix.read_text()
    assert list(tomli.loads(matrix.read_text())["cells"]) == ["upgrade"]

    edited = matrix.read_text().replace("bash train.sh", "python train.py; exit 7")
    matrix.write_text(edited)
    run = tool("init", "--try")
    assert run.stdout.index("  python train.py; exit 7") < run.stdout.index("it ran")
    assert (run.code, matrix.read_text()) == (1, edited)
    assert "The cell stays off: exit 7" in run.stdout

    matrix.write_text(edited.replace("# tiny = true", "# tiny = yes"))
    run = tool("init", "--try")
    assert (run.code, "version_matrix.toml, with its cell `job` on" in run.stderr) == (2, True)
