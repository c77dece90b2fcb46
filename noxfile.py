# /// script
# dependencies = ["nox[uv]>=2025.10"]
# ///
"""The front door: `nox -s bisect -- deepspeed 0.12.4 0.14.1`, `nox -s tests`, `nox -s lint`."""

import os

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "tests"]


def install(session: nox.Session, *more: str) -> None:
    session.install("--compile-bytecode", "--editable", ".", *more)


def driftbisect(session: nox.Session, *arguments: str) -> None:
    """Become the tool. Left in between, nox would turn every exit code to 1 and swallow signals."""
    install(session)
    os.chdir(session.invoked_from)
    tool = os.path.join(session.bin, "driftbisect")  # noqa: PTH118
    os.execv(tool, [tool, *arguments, *session.posargs])


@nox.session
def check(session: nox.Session) -> None:
    """Run cases on one stack: nox -s check -- deepspeed==0.14.1"""
    driftbisect(session, "check")


@nox.session
def bisect(session: nox.Session) -> None:
    """Find the releases that changed results: nox -s bisect -- deepspeed 0.12.4 0.14.1"""
    driftbisect(session, "bisect")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. For those that need no download: nox -s tests -- -m 'not real'"""
    install(session, "--group", "test")
    session.run("pytest", "--numprocesses", "2", "--dist", "loadfile", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and mypy on the source."""
    install(session, "--group", "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
