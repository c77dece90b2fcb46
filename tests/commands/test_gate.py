"""A cell that compares, in repositories as teams keep them."""

import json
import subprocess

import pytest
from uv import find_uv_bin

from support import git, toy
from support.index import source_tree, wheel

NEVER_BUILT = "raise SystemExit('it was built')"
# A back end that, like many a setup.py, takes its list from files that declare no packages.
READS_ITS_LIST = """
import shutil
shutil.copy("wheels/" + open("docs/release.rst").read(), "ours-1-py3-none-any.whl")
"""


@pytest.fixture
def repository(tool, index):
    """Commits the files beside a cell that compares the `stack`."""
    index.series("lib", [1, 1, 2])

    def make(files, stack="stack.txt", keys=""):
        toy.install(tool)
        cell = f'[cells.gate]\nk = "toy"\ncompare = {json.dumps(stack)}\n{keys}'
        tool.write("version_matrix.toml", f'checks = ["mine"]\n{cell}')
        files = {name: t.encode() if isinstance(t, str) else t for name, t in files.items()}
        git.commit(tool.folder, files | {".gitignore": b"driftbisect-out"})

    return make


def verdict(run):
    return run.report["verdicts"][0]["text"]


def test_a_harmless_bump_beside_flash_attn_is_safe_and_its_own_is_not_tested(
    tool, index, repository
):
    for version in ("2.0", "2.1"):
        index.add("flash-attn", version, build=NEVER_BUILT)
    repository({"stack.txt": "lib==1.0\nflash-attn==2.0"})
    tool.write("stack.txt", "lib==1.1\nflash-attn==2.0")
    run = tool("matrix")
    assert (run.code, "no GPU: flash-attn" in run.stdout) == (0, True)

    tool.write("stack.txt", "lib==1.0\nflash-attn==2.1")
    run = tool("matrix")
    assert (run.code, run.report["probes"]) == (3, [])
    assert verdict(run).startswith("NOT TESTED: flash-attn changed")
    run = tool("matrix", "--untested", "flash-attn")
    assert (run.code, verdict(run).endswith("left out: flash-attn")) == (0, True)


def test_what_only_a_left_out_package_brings_is_judged_by_its_metadata(tool, index, repository):
    index.add("torch", "1.0")
    index.series("tables", [0, 0])
    index.series("kernels", [0, 0], requires=["torch"])
    index.add("vllm", "1.0", requires=["tables", "kernels"])

    def lock(tables, kernels):
        limits = f'constraint-dependencies = ["tables=={tables}", "kernels=={kernels}"]'
        project = 'name = "ours"\nversion = "1"\ndependencies = ["lib==1.0", "vllm"]'
        tool.write("pyproject.toml", f"[project]\n{project}\n[tool.uv]\n{limits}")
        env = {name: value for name, value in tool.env.items() if name != "UV_NO_CONFIG"}
        subprocess.run([find_uv_bin(), "lock"], cwd=tool.folder, env=env, check=True)

    lock("1.0", "1.0")
    repository({}, "uv.lock")
    lock("1.1", "1.0")
    assert tool("matrix").code == 0
    lock("1.0", "1.1")
    assert verdict(tool("matrix")).startswith("NOT TESTED: kernels changed")
    assert tool("matrix", "--untested", "vllm").code == 0


def test_a_dry_run_lists_the_changes_the_cases_and_the_disk(tool, index, repository):
    repository({"stack.txt": "lib<=1.0\nvllm==1.0"})
    unchanged = tool("matrix", "--dry-run")
    assert "no package changed" in unchanged.stdout and "Downloads" not in unchanged.stdout

    tool.write("stack.txt", "lib<=1.2\nvllm==1.1")
    run = tool("matrix", "--dry-run")
    said = ["lib 1.0 -> 1.2", "vllm 1.0 -> 1.1, which the stacks lack", "toy[a]", "Disk: about"]
    assert (run.code, [text for text in said if text not in run.stdout]) == (0, [])
    assert not run.out.exists()

    index.status = 502
    tool.write("stack.txt", "lib<=1.0\nvllm==1.0\nother")
    run = tool("matrix", "--dry-run")
    assert (run.code, "other absent -> any" in run.stdout) == (3, True)


def test_a_raised_floor_that_installs_the_same_runs_nothing(tool, repository):
    repository({"stack.txt": "lib>=1.0"})
    tool.write("stack.txt", "lib>=1.1")
    run = tool("matrix")
    assert (run.code, run.report["probes"]) == (0, [])
    assert verdict(run) == "SAFE: no package changed from HEAD:stack.txt to stack.txt"


def test_a_pin_outside_the_stack_is_named_unless_the_stack_follows_it(tool, repository):
    repository({"stack.txt": "lib==1.0", "Dockerfile": "RUN pip install lib==1.0 vllm==0.8"})
    tool.write("Dockerfile", "RUN pip install lib==1.1 vllm==0.8")
    assert verdict(tool("matrix")).endswith("not tested: lib 1.0 -> 1.1 in Dockerfile")

    tool.write("stack.txt", "lib==1.1")
    tool.write("Dockerfile", "RUN pip install lib==1.1 vllm==0.9")
    assert verdict(tool("matrix")).endswith("not tested: vllm 0.8 -> 0.9 in Dockerfile")


def test_since_finds_a_release_that_a_floor_let_in(tool, repository, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2024-02-01T18:00:00Z")
    repository({"stack.txt": "lib>=1.0"})
    run = tool("matrix", "--since", "2024-02-01")
    assert (run.code, run.findings) == (1, [("lib", "regression", "1.1", "1.2")])
    assert tool("matrix", "--since", "2024-03-01").code == 0
    too_early = tool("matrix", "--since", "2023-01-01")
    assert (too_early.code, "no commit from before" in too_early.stderr) == (3, True)


def test_a_project_is_built_from_the_whole_of_each_revision(tool, repository):
    wheels = {f"wheels/{v}": wheel("ours", "1", {}, [f"lib=={v}"]) for v in ("1.1", "1.2")}
    files = source_tree("ours", "1", b"", READS_ITS_LIST) | wheels
    repository(files | {"setup.py": "", "docs/release.rst": "1.1"}, "setup.py")
    assert tool("matrix").code == 0

    tool.write("docs/release.rst", "1.2")
    run = tool("matrix")
    assert (run.code, run.findings) == (1, [("lib", "regression", "1.1", "1.2")])

    tool.write("docs/release.rst", "none")
    run = tool("matrix")
    assert (run.code, "Traceback" in run.stderr) == (3, False)
    assert "What setup.py requires is not known" in verdict(run)
    assert "FileNotFoundError" in verdict(run)

    audit = tool("audit", "setup.py")
    assert audit.stdout.startswith("NOT KNOWN") and "Building" not in audit.stderr


@pytest.mark.parametrize("option", ["--filter=blob:none", "--depth=1"])
def test_a_clone_that_lacks_the_base_says_how_to_get_it(tool, repository, tmp_path, option):
    repository({"stack.txt": "lib==1.0", "picture.png": "old"})
    git.commit(tool.folder, {"picture.png": b"new"})
    git.commit(tool.folder, {"stack.txt": b"lib==1.2"})
    git.git(tool.folder, "config", "uploadpack.allowFilter", "true")
    git.git(tmp_path, "clone", option, tool.folder.as_uri(), "clone")
    tool.folder = tmp_path / "clone"
    git.git(tool.folder, "remote", "set-url", "origin", str(tmp_path / "gone"))

    run = tool("matrix", "--base", "HEAD~1")
    assert (run.code, verdict(run).startswith("NO ANSWER")) == (3, True)
    assert ("is partial" if "filter" in option else "is shallow") in verdict(run)


def test_a_partial_clone_that_lacks_only_a_picture_gets_its_answer(tool, repository, tmp_path):
    repository({"stack.txt": "lib==1.1", "picture.png": "old"})
    git.commit(tool.folder, {"picture.png": b"new"})
    git.git(tool.folder, "config", "uploadpack.allowFilter", "true")
    git.git(tmp_path, "clone", "--filter=blob:none", tool.folder.as_uri(), "clone")
    tool.folder = tmp_path / "clone"
    git.git(tool.folder, "remote", "set-url", "origin", str(tmp_path / "gone"))

    tool.write("stack.txt", "lib==1.2")
    assert tool("matrix", "--base", "HEAD~1", "--no-blame").code == 1


def test_a_package_that_one_cell_has_run_is_tested_for_the_others(tool, index, repository):
    index.add("torch", "1.0")
    for version in ("1.0", "1.1"):
        index.add("kernels", version, "def run(): pass", requires=["torch"])
    job = (
        """[cells.job]\ncompare = "stack.txt"\nrun = "python -c 'import kernels as k; k.run()'" """
    )
    repository({"stack.txt": "lib==1.0\nkernels==1.0"}, keys=job)
    tool.write("stack.txt", "lib==1.0\nkernels==1.1")
    assert [tool("matrix", cell).code for cell in ("gate", "job")] == [3, 0]
    run = tool("matrix")
    assert (run.code, [one["safe"] for one in run.report["verdicts"]]) == (0, [True, True])
    assert "Changed, and run in the cell job: kernels" in run.stdout


def test_a_job_that_only_the_new_stack_cannot_shrink_gives_no_answer(tool, index):
    index.series("lib", [1, 2])
    tool.write("old.txt", "lib==1.0")
    tool.write("new.txt", "lib==1.1")
    tool.write("job.py", "import lib\nif lib.VALUE == 2:\n    import vllm")
    run = tool("compare", "old.txt", "new.txt", "--tiny", "--run", "python job.py")
    assert (run.code, run.report["differences"]) == (3, [])
    assert "it imports vllm itself" in verdict(run)


def test_a_job_in_miniature_gets_the_project_that_holds_the_stack(tool, index, repository):
    built = wheel("ours", "1", {"ours/__init__.py": ""}, ["lib"])
    files = {"setup.py": "", **source_tree("ours", "1", built), "stack.txt": "lib==1.0\n-e ."}
    repository(files)
    tool.write("stack.txt", "lib==1.1\n-e .")
    run = tool(
        "compare", "HEAD:stack.txt", "stack.txt", "--tiny", "--run", "python -c 'import ours'"
    )
    assert (run.code, verdict(run).endswith("your own job, in miniature")) == (0, True)
