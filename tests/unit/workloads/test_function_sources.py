"""Which edits to a file count as a change of one of its functions."""

import pytest

from driftbisect.workloads.command.tracing import function_sources

SOURCE = '''
BASE = 10_000
OTHER = 1

class Rotary:
    @staticmethod
    def rates(size: int):
        """Return the rates."""
        def one(place):
            return BASE ** (-place / size)
        return [one(place) for place in range(size)]

if BASE:
    def scale(x): return OTHER * x
'''


@pytest.fixture
def diff(tmp_path):
    def of(old, new):
        assert old in SOURCE
        (tmp_path / "old.py").write_text(SOURCE)
        (tmp_path / "new.py").write_text(SOURCE.replace(old, new))
        return function_sources.diff("Rotary.rates", tmp_path / "old.py", tmp_path / "new.py")

    return of


@pytest.mark.parametrize(
    ("old", "new"),
    [("the rates", "them"), (": int", ""), ("size)]", "size)]  # all"), ("OTHER = 1", "OTHER = 2")],
)
def test_words_annotations_and_other_code_do_not_count(diff, old, new):
    assert diff(old, new) == ""


@pytest.mark.parametrize(
    ("old", "new"), [("-place", "place"), ("10_000", "500"), ("staticmethod", "classmethod")]
)
def test_its_code_its_decorators_and_its_constants_do(diff, old, new):
    marked = [line for line in diff(old, new).splitlines() if line[0] in "-+"]
    assert len(marked) == 2 and old in marked[0] and new in marked[1]


def test_a_line_belongs_to_its_outermost_function_and_a_new_file_is_all_new(tmp_path):
    (file := tmp_path / "code.py").write_text(SOURCE)
    names = [function_sources.name_at(file, line) for line in (2, 6, 9, 14)]
    assert names == [None, "Rotary.rates", "Rotary.rates", "scale"]
    assert "+    def scale(x)" in function_sources.diff("scale", None, file)
