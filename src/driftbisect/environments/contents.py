"""Finds the code of an installed package."""

import csv
import json
import re
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")


@dataclass(frozen=True)
class Contents:
    # Its files of code and, for an editable package, the folders that it is imported from.
    code: list[Path]

    @classmethod
    def of(cls, name: str, package: Distribution) -> "Contents":
        site = Path(str(package.locate_file("")))
        rows = csv.reader((package.read_text("RECORD") or "").splitlines())
        files = [site / row[0] for row in rows if row]
        code = [f for f in files if f.suffix == ".py" or _SHARED_LIBRARY.search(f.name)]
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            code.append(Path(url2pathname(urlsplit(origin["url"]).path)))
        # Without a list of its files, a package is taken to be imported by its own name.
        return cls([path.resolve() for path in code or [site / name.replace("-", "_")]])

    @property
    def is_compiled(self) -> bool:
        return any(_SHARED_LIBRARY.search(path.name) for path in self.code)

    @property
    def is_only_libraries(self) -> bool:
        """Whether it holds shared libraries and nothing that Python can call, as cuBLAS does."""
        others = [path for path in self.code if not _is_library(path)]
        return self.is_compiled and all(map(_defines_nothing, others))


def _is_library(path: Path) -> bool:
    return path.name.startswith("lib") and ".cpython-" not in path.name and path.suffix != ".py"


def _defines_nothing(path: Path) -> bool:
    return path.suffix == ".py" and path.is_file() and b"def " not in path.read_bytes()
