"""Finds the commands that start a repository's training, in its scripts and its documents."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from driftbisect.onboarding import places
from driftbisect.util import shell
from driftbisect.util.redact import clean
from driftbisect.workloads.checks.library_configs import start_of

_SCRIPTS = (".sh", ".bash", ".slurm", ".sbatch")
_PROMPT = re.compile(r"^\s*[$>]\s+")
# These would start another Python than the stack's, or only let the job outlive its terminal.
_WRAPPER = re.compile(r"\b(nohup|(uv|poetry|pdm) run)\s+|\s+&$")
_START = r"""(\w+=("[^"]*"|'[^']*'|(?!["'])\S*)\s+|(exec|time)\s+|srun\s+(-\S+\s+)*)*"""
_LAUNCHER = r"torchrun|deepspeed|accelerate launch|python[\d.]* -m torch\.distributed\.\w+"
_LAUNCH = re.compile(
    rf"{_START}((?P<launcher>{_LAUNCHER})\s|python[\d.]*\s"
    r"|(?P<tool>[\w-]+ (train|finetune|sft|dpo|grpo))\s)"
)
_PROGRAM = re.compile(r"[^\s=]+\.py\b|(?<= -m )(?!torch\.)[\w.]+|(?<=--module )[\w.]+")
_TRAINS = re.compile(r"train|tun(e|ing)|sft|dpo|grpo")
_FLAG_OF_TRAINING = re.compile(r"--(learning.rate|lr|deepspeed|do.train|num.train.epochs)\b")
_OTHER_WORK = re.compile(r"eval|infer|serv|convert|merg|export|test|bench|prep|generat|submit")
_PLACEHOLDER = re.compile(
    r"<[\w -]+>|(?<!\$)\{[\w, -]+\}|\[--|path.to\b|\byour[_-]|\.\.\.|xxx|[^ -~]", re.I
)
# A job with these hands itself to a cluster, or to another Python than the stack's.
_ELSEWHERE = re.compile(r"conda activate|uv run|docker run|sbatch |(\b|_)ray\b")
_INPUT = re.compile(r"(?<![\w/$}.-])[\w./-]+\.(?:py|jsonl?|ya?ml|toml|conf)\b")


@dataclass(frozen=True)
class Launch:
    # To be run at the top of the repository.
    command: str
    # The script or the document that it stands in.
    source: Path
    # The line that starts Python, and why that may not work as it is.
    line: str
    flaws: int


def find(files: Sequence[Path]) -> list[Launch]:
    """Return the commands, the likeliest first. The files are relative to the current folder."""
    documents = [file for file in files if file.suffix.lower() == ".md"]
    readme = "\n".join(start_of(file) for file in documents if _is_the_readme(file))
    found = [one for file in documents for one in _of_a_document(file)]
    found += [one for file in files if file.suffix in _SCRIPTS for one in _of_a_script(file)]

    def unlikeliness(launch: Launch) -> tuple[object, ...]:
        source, started = launch.source, _LAUNCH.match(launch.line)
        return (
            places.is_for_other_hardware(source) or places.is_for_other_hardware(launch.line),
            launch.flaws,
            not (_is_the_readme(source) or source.name in readme),
            places.is_a_sideline(source.parent),
            not (started and started["launcher"]),
            len(source.parts),
            not places.is_for_training(source.name) and source.suffix in _SCRIPTS,
        )

    return sorted(
        {one.command: one for one in reversed(found)}.values(),
        key=lambda one: (unlikeliness(one), found.index(one)),
    )


def _is_the_readme(file: Path) -> bool:
    return str(file).lower() == "readme.md"


def _of_a_document(file: Path) -> Iterator[Launch]:
    blocks = re.findall(r"^[ \t]*```.*\n((?:.*\n)*?)[ \t]*```", _text(file), re.M)
    for line in _training_lines("".join(blocks)):
        line = _WRAPPER.sub("", line)
        shell.remember_secrets(line)
        if clean(line) == line and line.isprintable():  # a token must not be copied
            folder = _folder_for(line, file)
            yield Launch(_in(folder, line), file, line, _flaws(line, line, folder))


def _of_a_script(file: Path) -> Iterator[Launch]:
    text = _text(file)
    for line in list(_training_lines(text))[:1]:
        moves_itself = re.search(r"^\s*cd\s", text, re.M)
        folder = _folder_for(line, file)
        start = Path() if moves_itself else folder
        command = _in(start, f"bash {shlex.quote(os.path.relpath(file, start))}")
        yield Launch(command, file, line, _flaws(line, re.sub(r"(?m)^\s*#.*", "", text), folder))


def _text(file: Path) -> str:
    return start_of(file).replace("\r\n", "\n")


def _training_lines(code: str) -> Iterator[str]:
    for raw in re.sub(r"[ \t]*\\[ \t]*\n\s*", " ", code).splitlines():
        line = re.sub(r"\s+#\s.*", "", _PROMPT.sub("", raw)).strip()
        if _trains(_WRAPPER.sub("", line)):
            yield line


def _trains(line: str) -> bool:
    if not (started := _LAUNCH.match(line)):
        return False
    program = _PROGRAM.search(line)
    name = Path(program[0]).name if program else ""
    if _OTHER_WORK.search(name) and "train" not in name:
        return False
    if started["launcher"]:
        return bool(program) or "$" in line
    return bool(
        started["tool"] or _TRAINS.search(name) or (name and _FLAG_OF_TRAINING.search(line))
    )


def _folder_for(line: str, source: Path) -> Path:
    """Return where the line's files are found: at the top, or else beside its source."""
    return min([Path(), source.parent], key=lambda folder: len(_missing(line, folder)))


def _missing(line: str, folder: Path) -> list[str]:
    return [name for name in _INPUT.findall(line) if not os.path.exists(folder / name)]  # noqa: PTH110


def _flaws(line: str, script: str, folder: Path) -> int:
    """Count the placeholders, the files that are not there, and the variables that nothing sets."""
    used = re.findall(r"\$\{?([A-Za-z_]\w*|[1-9])\b(?!:?[-=])", re.sub(r"\[ .* \]", "", script))
    unset = [
        name
        for name in {*used} - {"HOME", "PATH", "PWD", "PYTHONPATH", "USER"}
        if not re.search(rf"\b{name}(=| in | <<)", script)
    ]
    flaws = [*_PLACEHOLDER.findall(line), *_missing(line, folder), *unset]
    return len(flaws) + bool(_ELSEWHERE.search(script))


def _in(folder: Path, command: str) -> str:
    return command if folder == Path() else f"cd {shlex.quote(str(folder))} && {command}"
