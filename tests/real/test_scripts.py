"""The stand-alone scripts of real findings, run by uv where there is no driftbisect."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import uv

from driftbisect.model.result import Result
from support.scripts import one_of_each_class, script_of

pytestmark = pytest.mark.real
OLD = "--with torch==2.2.2 --with numpy<2 --python 3.11"
NEW = "--with torch==2.5.1 --python 3.11"
PAGES = sorted((Path(__file__).parents[2] / "docs" / "upstream").glob("*.md"))
UPSTREAM = [page for page in PAGES if "```python" in page.read_text()]


def uv_run(script):
    command = [uv.find_uv_bin(), "run", "--no-project", script]
    return subprocess.run(command, capture_output=True, text=True, cwd=script.parent)


# A case of each of these checks, and two releases of which one has a bug in it.
BOUNDARIES = {
    "stream[table,map,resume1]": "datasets 3.2.0 3.3.0",
    "zero[stage2,fp32,adamw,accum4,ranks2]": f"deepspeed 0.13.1 0.13.2 {OLD}",
    "moe[stage2,expert_ranks1,accum1,ranks2]": f"deepspeed 0.13.0 0.13.1 {OLD}",
    "tensor_parallel[llama,fp32,ranks2,odd_width]": f"deepspeed 0.12.6 0.13.0 {OLD}",
    "dataloader[shuffled,ranks2]": f"accelerate 0.29.3 0.30.0 {OLD}",
    "checkpointing[llama,default]": f"transformers 4.35.2 4.36.0 {OLD}",
    "trainer[plain,fp32,accum4,ranks1,no_first_label]": f"transformers 4.46.3 4.47.0 {NEW}",
    "attention[gemma2,default]": f"transformers 4.47.1 4.48.0 {NEW}",
    "evaluation[evaluate,tokens_averaged,ranks2]": f"transformers 4.48.3 4.49.0 {NEW}",
    "tuning[rslora,linear,rescaled]": f"peft 0.17.1 0.18.0 {NEW}",
}
FURTHER_BOUNDARIES = {
    "kernels[rope,fp32]": f"liger-kernel 0.5.2 0.5.3 {NEW}",
    "resume[all,stage2,bf16,adamw,ranks2]": f"deepspeed 0.13.1 0.13.2 {OLD}",
    "accelerator[stage2,fp32,accum4,ranks2]": f"deepspeed 0.17.5 0.17.6 {NEW}",
    "accumulation[by_hand,stage2,fp32,ranks2]": f"deepspeed 0.17.5 0.17.6 {NEW}",
    "lora[stage0,bf16,ranks2]": f"deepspeed 0.17.5 0.17.6 {NEW}",
    "convergence[stage0,bf16,ranks2]": f"deepspeed 0.17.5 0.17.6 {NEW}",
}


def name_of(case):
    return case.partition("[")[0]


def found(real, case):
    """Return the finding and its script, which the tool has run on both releases."""
    search = (BOUNDARIES | FURTHER_BOUNDARIES)[case].split()
    run = real("bisect", *search, "-k", case, "--device", "cpu")
    (finding,) = run.report["findings"]
    script = run.out / finding["script"]
    assert script.read_text().strip() in (run.out / finding["issue_file"]).read_text()
    return finding, script


@pytest.mark.slow
@pytest.mark.parametrize("case", BOUNDARIES, ids=name_of)
def test_a_finding_has_a_script(real, case):
    assert found(real, case)[1].read_text().count("\n") < 1200


@pytest.mark.slow
@pytest.mark.parametrize("case", FURTHER_BOUNDARIES, ids=name_of)
def test_a_finding_of_a_further_check_has_a_script(real, case):
    assert found(real, case)[1].read_text().count("\n") < 1500


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=[] if "stream" in c else pytest.mark.slow) for c in BOUNDARIES],
    ids=name_of,
)
def test_under_uv_a_script_exits_1_on_the_bad_release_and_0_on_the_good_one(real, case):
    finding, script = found(real, case)
    bad = uv_run(script)
    assert bad.returncode == 1, bad.stderr
    if finding["changes"][0]["before" if finding["kind"] == "fix" else "after"]["error"]:
        assert all(word in bad.stdout for word in ("expected", "actual", "WRONG"))

    text = script.read_text()
    stacks = [finding["stack_before"], finding["stack_after"]]
    failing, passing = stacks if finding["kind"] == "fix" else reversed(stacks)
    for name in failing.keys() & passing.keys():
        text = text.replace(f'"{name}=={failing[name]}"', f'"{name}=={passing[name]}"')
    script.write_text(text)
    good = uv_run(script)
    assert good.returncode == 0 and "OK" in good.stdout, good.stderr


# Runs each script in a fork, so that the libraries are imported only once.
RUN_ALL = """
import os, pathlib, runpy, sys
os.environ.update(DS_ACCELERATOR="cpu", OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
import deepspeed, peft, transformers.trainer, transformers.models.llama.modeling_llama
for script in sorted(pathlib.Path(sys.argv[1]).glob("*.py")):
    if os.fork() == 0:
        os.dup2(os.open(script.with_suffix(".log"), os.O_WRONLY | os.O_CREAT), 1)
        os.dup2(1, 2)
        runpy.run_path(str(script), run_name="__main__")
    os.wait()
"""
EVERY_LIBRARY = [
    *("deepspeed==0.17.5", "torch==2.5.1", "transformers==4.57.1", "trl==0.24.0", "--with=peft"),
    *("--as-of=2025-10-25", "--python=3.11", "--device=cpu"),
]


@pytest.mark.slow
@pytest.mark.parametrize("letters", ["a-d", "e-p", "q-z"])
def test_a_script_finds_the_error_that_its_case_finds(real, tmp_path_factory, letters):
    """Pruning must not change what is computed. This takes a case of each class of each check."""
    cases = [case for case in one_of_each_class() if re.match(f"[{letters}]", case)]
    results = real("check", *EVERY_LIBRARY, "-k", " or ".join(cases)).by_case
    judged = [Result(**r) for r in results.values() if r["outcome"] in ("pass", "mismatch")]
    folder = tmp_path_factory.mktemp("scripts")
    for result in judged:
        (folder / f"{result.case}.py").write_text(script_of(result))
    real.write("run_all.py", RUN_ALL)
    assert real("check", *EVERY_LIBRARY, "--run", f"python run_all.py {folder}").code == 0

    def agrees(result):
        log = (folder / f"{result.case}.log").read_text()
        verdict = "\nOK" if result.outcome == "pass" else f"\nWRONG: {result.message}"
        return verdict in log and (result.error is None or f"error is {result.error:.1e}," in log)

    assert len(judged) > len(cases) / 2
    assert [result.case for result in judged if not agrees(result)] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", UPSTREAM, ids=lambda page: page.stem)
def test_the_script_in_a_text_for_upstream_prints_what_the_text_says(page, tmp_path):
    script, printed = re.findall(r"```\w*\n(.*?)```", page.read_text(), re.DOTALL)
    if '"cuda"' in script and not shutil.which("nvidia-smi"):
        pytest.skip("needs a GPU")
    (tmp_path / "bug.py").write_text(script)
    run = uv_run(tmp_path / "bug.py")
    assert run.returncode == 1
    assert printed.partition(":")[0] + ":" in run.stdout + run.stderr
