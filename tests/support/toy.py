"""A check that needs no torch: the release's VALUE, or its entry for the case, should be 1."""

CHECK = """
from dataclasses import dataclass
from harness import Case, grid, trace

@dataclass(frozen=True)
class Toy(Case):
    name: str
    needs = ("lib",)

    def plain(self, precision, device):
        return trace.of(value=1)

    def subject(self, rank, device):
        from lib import VALUE
        return trace.of(value=VALUE.get(self.name, 1) if isinstance(VALUE, dict) else VALUE)

FULL = grid(Toy, name="ab")
"""


def install(tool, check=CHECK):
    """Returns the options that select its cases."""
    tool.write("version_matrix.toml", 'checks = ["mine"]')
    tool.write("mine/toy.py", check)
    return ["-k", "toy"]
