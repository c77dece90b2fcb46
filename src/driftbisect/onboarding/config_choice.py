"""Finds the libraries' config files by their content, and chooses those that the gate runs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from driftbisect.onboarding import places
from driftbisect.util.text import count, some
from driftbisect.workloads.checks.library_configs import MOST_BYTES, Config, Reader, start_of

# Each file adds cases to every pull request.
MOST_FILES = 8
_PROSE = (".md", ".mdx", ".qmd", ".rst", ".txt", ".html")
# How a file starts that is written in this syntax, after any comments.
_START = {
    "json": r"(\{|/\*)",
    "yaml": r"(---|\{|[\w\"'-]+ *:(\s|$))",
    "toml": r"(\[|[\w\"'.-]+ *=)",
}
_COMMENTS = r"(\s*(#|//).*\n)*\s*"


@dataclass
class ConfigChoice:
    # The config files of all libraries, best first, each with the reason for which it was chosen.
    configs: list[tuple[Config, str]] = field(default_factory=list)
    # What the user should know: which files were left out, and why.
    remarks: list[str] = field(default_factory=list)

    @property
    def used(self) -> set[str]:
        """The libraries that a run with these files needs."""
        return {name for config, _ in self.configs for name in config.libraries}


def choose(files: Sequence[Path], reader: Reader) -> ConfigChoice:
    """Choose for each library. The files that scripts name come first."""
    small = [file for file in files if file.is_file() and file.stat().st_size <= MOST_BYTES]
    found = reader.read(_recognised(small, reader))
    in_scripts, in_prose = _mentions([config.file for config in found], small)

    def rank(config: Config) -> tuple[object, ...]:
        file = config.file
        other_hardware = places.is_for_other_hardware(file)
        for_tests = any(re.fullmatch("tests?|fixtures?", folder) for folder in file.parts)
        return other_hardware, for_tests, -in_scripts[file], -in_prose[file], len(file.parts), file

    def reason(file: Path) -> str:
        if in_scripts[file]:
            return f"named in {count(in_scripts[file], 'script')}"
        return f"named in {count(in_prose[file], 'document')}" if in_prose[file] else "by its keys"

    choice = ConfigChoice()
    for name in reader.formats:
        own = sorted((config for config in found if config.library == name), key=rank)
        kept = _most_varied(_usable(own, choice.remarks), choice.remarks)
        choice.configs += [(config, reason(config.file)) for config in kept]
    return choice


def _recognised(files: Sequence[Path], reader: Reader) -> Iterator[tuple[str, Path]]:
    """Yield each config file with its library. One with an unusual ending must start like one."""
    for file in files:
        start = start_of(file, 10_000)
        usual = [n for n, kind in reader.formats.items() if file.suffix.lower() in kind.suffixes]
        likely = [
            n for n, k in reader.formats.items() if re.match(_COMMENTS + _START[k.syntax], start)
        ]
        names = (name for name in dict.fromkeys([*usual, *likely]) if reader.recognises(name, file))
        for name in names:
            # What cannot be parsed is a broken config file only if its ending says that it is one.
            if name in usual or not reader.parse(name, file).problem:
                yield name, file
                break


def _mentions(
    configs: Sequence[Path], files: Sequence[Path]
) -> tuple[Counter[Path], Counter[Path]]:
    """Count for each config file the scripts that name it, and the documents that do."""
    in_scripts: Counter[Path] = Counter()
    in_prose: Counter[Path] = Counter()
    by_name: dict[str, list[Path]] = {}
    for config in configs:
        by_name.setdefault(config.name, []).append(config)
    for file in files if configs else []:
        text, named = start_of(file), set()
        for name in filter(text.__contains__, by_name):
            for match in re.finditer(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text):
                before = re.split(r"[\s\"'=`(]", text[max(0, match.start() - 200) : match.start()])
                named |= _meant(before[-1] + name, file, by_name[name])
        (in_prose if file.suffix.lower() in _PROSE else in_scripts).update(named - {file})
    return in_scripts, in_prose


def _meant(path: str, script: Path, namesakes: Sequence[Path]) -> set[Path]:
    """Return the files that end most like the path, and of those the nearest to the script."""

    def likeness(file: Path) -> tuple[int, int]:
        ending = _shared(Path(path).parts[::-1], file.parts[::-1])
        return ending, _shared(script.parent.parts, file.parent.parts)

    best = max(map(likeness, namesakes))
    return {file for file in namesakes if likeness(file) == best}


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """Return how many words both start with."""
    pairs = list(zip(one, other, strict=False))
    return next((number for number, (a, b) in enumerate(pairs) if a != b), len(pairs))


def _usable(configs: Sequence[Config], remarks: list[str]) -> list[Config]:
    """Return the files that the checks accept and that add cases. Remark on each other one."""
    kept: list[Config] = []
    repeats = []
    for config in configs:
        if any(other.contents == config.contents for other in kept):
            repeats.append(str(config.file))
        elif kept and places.is_for_other_hardware(config.file):
            remarks.append(f"Left out {config.file}: it seems to be for other hardware.")
        elif why := _objection(config, kept):
            remarks.append(f"Left out {config.file}: {why}")
        else:
            kept.append(config)
    if repeats:
        remarks.append(f"Left out, since a chosen file gives the same cases: {some(repeats, 8)}.")
    return kept


def _objection(config: Config, kept: Sequence[Config]) -> str | None:
    if config.problem:
        return config.problem.removeprefix(f"{config.file}: ")
    if isinstance(config.contents, dict) and (keys := config.contents.get("not_applied")):
        return f"the checks cannot apply {', '.join(keys)}."
    for other in kept:
        if other.label == config.label:
            return (
                f"cases are named after their file, and {other.file} has the same name. "
                "Rename one of them, or give it a cell of its own."
            )
    return None


def _most_varied(configs: Sequence[Config], remarks: list[str]) -> list[Config]:
    """Keep at most MOST_FILES, in their order. A kind comes twice only after each came once."""
    seen: Counter[str] = Counter()
    turns = []
    for config in configs:
        kind = config.most_like or repr(config.traits)
        turns.append(seen[kind])
        seen[kind] += 1
    chosen = sorted(range(len(configs)), key=turns.__getitem__)[:MOST_FILES]
    if rest := [str(c.file) for number, c in enumerate(configs) if number not in chosen]:
        remarks.append(f"Left out to keep the gate short: {some(rest, 8)}.")
    return [configs[number] for number in sorted(chosen)]
