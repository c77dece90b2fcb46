"""The stand-alone scripts of real findings, run by uv where there is no driftbisect."""

import re
import subprocess
from pathlib import Path

import pytest
import uv

pytestmark = pytest.mark.real
OLD = "--with torch==2.2.2 --with numpy<2 --python 3.11"
NEW = "--with torch==2.5.1 --python 3.11"
PAGES = sorted((Path(__file__).parents[2] / "docs" / "upstream").glob("*.md"))
UPSTREAM = [page for page in PAGES if "```python" in page.read_text()]


def uv_run(script):
    command = [uv.find_uv_bin(), "run", "--no-project", script]
    return subprocess.run(command, capture_output=True, text=True, cwd=script.parent)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("case", "search"),
    [
        ("stream[table,map,resume1]", "datasets 3.2.0 3.3.0"),
        slow("zero[stage2,fp32,adamw,accum4,ranks2]", f"deepspeed 0.13.1 0.13.2 {OLD}"),
        slow("zero[stage3,fp16,adamw,accum4,ranks2]", f"deepspeed 0.13.1 0.13.2 {OLD}"),
        slow("zero[stage0,bf16,sgd,accum4,ranks2]", f"deepspeed 0.13.2 0.13.3 {OLD}"),
        slow("zero[stage2,fp32,sgd,accum4,ranks2]", f"deepspeed 0.17.5 0.17.6 {NEW}"),
        slow("moe[stage2,expert_ranks1,accum1,ranks2]", f"deepspeed 0.13.0 0.13.1 {OLD}"),
        slow("tensor_parallel[llama,fp32,ranks2,odd_width]", f"deepspeed 0.12.6 0.13.0 {OLD}"),
        slow("dataloader[shuffled,ranks2]", f"accelerate 0.29.3 0.30.0 {OLD}"),
        slow("checkpointing[llama,default]", f"transformers 4.35.2 4.36.0 {OLD}"),
        slow(
            "trainer[plain,fp32,accum4,ranks1,no_first_label]", f"transformers 4.46.3 4.47.0 {NEW}"
        ),
        slow("attention[gemma2,default]", f"transformers 4.47.1 4.48.0 {NEW}"),
        slow("evaluation[evaluate,tokens_averaged,ranks2]", f"transformers 4.48.3 4.49.0 {NEW}"),
        slow("tuning[rslora,linear,rescaled]", f"peft 0.17.1 0.18.0 {NEW}"),
    ],
)
def test_a_script_exits_1_on_the_bad_release_and_0_on_the_good_one(real, case, search):
    run = real("bisect", *search.split(), "-k", case, "--device", "cpu")
    (finding,) = run.report["findings"]
    script = run.out / finding["script"]
    text = script.read_text()
    assert len(text.splitlines()) < 150
    assert text.strip() in (run.out / finding["issue_file"]).read_text()

    bad = uv_run(script)
    assert bad.returncode == 1, bad.stderr
    if finding["changes"][0]["before" if finding["kind"] == "fix" else "after"]["error"]:
        assert all(word in bad.stdout for word in ("expected", "actual", "WRONG"))

    stacks = [finding["stack_before"], finding["stack_after"]]
    failing, passing = stacks if finding["kind"] == "fix" else reversed(stacks)
    for name in failing.keys() & passing.keys():
        text = text.replace(f'"{name}=={failing[name]}"', f'"{name}=={passing[name]}"')
    script.write_text(text)
    good = uv_run(script)
    assert good.returncode == 0 and "OK" in good.stdout, good.stderr


@pytest.mark.slow
@pytest.mark.parametrize("page", UPSTREAM, ids=lambda page: page.stem)
def test_the_script_in_a_text_for_upstream_prints_what_the_text_says(page, tmp_path):
    script, printed = re.findall(r"```\w*\n(.*?)```", page.read_text(), re.DOTALL)
    (tmp_path / "bug.py").write_text(script)
    run = uv_run(tmp_path / "bug.py")
    assert run.returncode == 1
    assert printed.partition(":")[0] + ":" in run.stdout + run.stderr
