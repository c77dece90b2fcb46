# /// script
# dependencies = ["nox[uv]>=2025.10", "packaging", "platformdirs", "pydantic>=2.11", "tomli"]
# ///
"""The front door: `nox -s bisect -- deepspeed 0.12.4 0.14.1`, `nox -s tests`, `nox -s lint`."""

import os
import shutil
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).with_name("src")))

from driftbisect.config import cells, matrix_file
from driftbisect.util import errors

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "tests"]


def install(session: nox.Session, *more: str) -> None:
    session.install("--compile-bytecode", "--editable", ".", *more)


def driftbisect(session: nox.Session, *arguments: str) -> None:
    """Become the tool. Left in between, nox would turn every exit code to 1 and swallow signals."""
    install(session)
    os.chdir(session.invoked_from)
    tool = Path(session.bin, "driftbisect")
    os.execv(tool, [str(tool), *arguments, *session.posargs])


@nox.session
def audit(session: nox.Session) -> None:
    """Say which known bugs a stack has: nox -s audit -- uv.lock"""
    driftbisect(session, "audit")


@nox.session
def check(session: nox.Session) -> None:
    """Run cases on one stack: nox -s check -- deepspeed==0.14.1"""
    driftbisect(session, "check")


@nox.session(name="list")
def list_cases(session: nox.Session) -> None:
    """Show the cases: nox -s list -- -k trainer"""
    driftbisect(session, "list")


@nox.session
def prefetch(session: nox.Session) -> None:
    """Fill a wheelhouse for a runner with no network."""
    driftbisect(session, "prefetch")


@nox.session
def bisect(session: nox.Session) -> None:
    """Find the releases that changed results: nox -s bisect -- deepspeed 0.12.4 0.14.1"""
    driftbisect(session, "bisect")


@nox.session
def scan(session: nox.Session) -> None:
    """Run every release of a range: nox -s scan -- deepspeed 0.12.4 0.14.1 -k clip"""
    driftbisect(session, "scan")


@nox.session
def blame(session: nox.Session) -> None:
    """Find the package, then the release: nox -s blame -- old.lock new.lock"""
    driftbisect(session, "blame")


@nox.session
def compare(session: nox.Session) -> None:
    """Say whether an upgrade is safe: nox -s compare -- main:uv.lock uv.lock"""
    driftbisect(session, "compare")


@nox.session
def init(session: nox.Session) -> None:
    """Write a matrix file and a workflow for the repository that this is run from."""
    driftbisect(session, "init")


@nox.session
def watch(session: nox.Session) -> None:
    """Check releases not yet seen, and bisect what got worse."""
    driftbisect(session, "watch")


@nox.session
def matrix(session: nox.Session) -> None:
    """Run the cells of version_matrix.toml, all or those named."""
    driftbisect(session, "matrix")


@nox.session
def cache(session: nox.Session) -> None:
    """Show the cache, and prune it: nox -s cache -- --limit 20GB"""
    driftbisect(session, "cache")


def cell_names() -> list[str]:
    try:
        return list(cells.select(matrix_file.load(None).cells))
    except errors.Error:
        return []  # any session that needs the file says what is wrong with it


@nox.session
@nox.parametrize("name", [nox.param(name, id=name) for name in cell_names()])
def cell(session: nox.Session, name: str) -> None:
    """Run this cell."""
    install(session)
    session.run("driftbisect", "matrix", name, *session.posargs, interrupt_timeout=5)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. To download nothing: nox -s tests -- -m 'not real'"""
    install(session, "--group", "test")
    session.run("pytest", "--numprocesses", "2", "--dist", "worksteal", *session.posargs)


@nox.session
def slow(session: nox.Session) -> None:
    """Run the long tests, which install several releases of torch."""
    install(session, "--group", "test")
    session.run("pytest", "-m", "slow", *session.posargs)


@nox.session
def slurm(session: nox.Session) -> None:
    """Start a real Slurm with two nodes on this machine, and test on it. This needs root."""
    if not shutil.which("slurmctld"):
        session.error("Install Slurm first: apt-get install slurmctld slurmd slurm-client")
    install(session, "--group", "test")
    session.run("pytest", "tests/cluster", *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """Write docs/bad-releases.md and docs/options.md, which are generated."""
    install(session)
    session.run("python", "docs/bad_releases.py")
    session.run("python", "docs/options.py")


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, then check the source's types and its layers."""
    install(session, "--group", "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-logo", env={"PYTHONPATH": "checks"})


@nox.session(
    python="3.12", venv_backend="micromamba|mamba|conda", venv_params=["--channel", "conda-forge"]
)
def workflows(session: nox.Session) -> None:
    """Lint the GitHub workflows, then run them under act with no network."""
    session.conda_install("act", "actionlint", "shellcheck", channel="conda-forge")
    session.install("--editable", ".", "--group", "test", "zizmor")
    session.run("actionlint")
    session.run("zizmor", "--offline", "action.yml", ".github")
    session.run("shellcheck", ".ci/run", "runners/ephemeral.sh")

    if "slow" in session.posargs:  # these tests download releases, and take only act offline
        session.run("pytest", "tests/workflows/test_real_upgrades.py", *session.posargs)
        return

    wheels = Path(session.create_tmp()).resolve()
    session.run("pip", "download", "--quiet", "--dest", wheels, ".", "hatchling", "editables")
    offline = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$0" "$@"']
    tests = ["pytest", "--numprocesses", "2", "tests/workflows/test_workflows.py", *session.posargs]
    session.run(*offline, *tests, env={"TOOL_WHEELS": str(wheels)}, external=True)
