import os
import sys
from collections import Counter
from types import ModuleType

import pytest

from harness import models, settings, training
from harness.runner import op_cache, schedule
from harness.runner.snapshot import Snapshot


def test_cases_take_gpus_of_their_own_until_none_is_left():
    room = Counter(dict.fromkeys("abcd", 1))
    taken = [schedule.take(room, ranks) for ranks in (2, 4, 1, 2, 1, 1)]
    assert taken == [["a", "b"], [], ["c"], [], ["d"], []]


def test_ranks_share_where_there_are_too_few_gpus():
    room = Counter(a=2)
    assert [schedule.take(room, 2) for _ in range(3)] == [["a"], ["a"], []]


def test_an_op_is_known_by_its_sources_and_the_headers_that_they_reach(tmp_path):
    def digest(release, **changed):
        files = {"op": '#include "a.h"', "a": "#  include <b.h>\n#include <a.h>", "b": "", "c": ""}
        headers = tmp_path / release / "includes"
        headers.mkdir(parents=True)
        for name, text in (files | changed).items():
            (headers.with_name("op.cu") if name == "op" else headers / f"{name}.h").write_text(text)
        return op_cache.sources_digest([str(headers.with_name("op.cu"))], [str(headers)])

    assert digest("1") == digest("2") == digest("3", c="unrelated")
    assert len({digest("4"), digest("5", b="changed"), digest("6", op="")}) == 3


LIBRARY = """
class State:
    shared = {}
    def method(self): return "own"
SINGLETON, GROUP, SEEN = State(), None, [1]
"""


def test_a_snapshot_undoes_what_a_case_does_to_a_library(monkeypatch):
    library = ModuleType("library")
    exec(LIBRARY, vars(library))
    monkeypatch.setitem(sys.modules, "library", library)
    monkeypatch.delenv("LEFT_BEHIND", raising=False)
    snapshot = Snapshot(["library"])
    library.GROUP, library.added, library.part = "group", 1, ModuleType("library.part")
    library.State.method = lambda self: "patched"
    library.State.shared["stage"] = library.SINGLETON.stage = 3
    library.SEEN.append(2)
    os.environ["LEFT_BEHIND"] = "1"

    snapshot.restore()
    assert (library.GROUP, library.SEEN, library.State.shared) == (None, [1], {})
    assert (library.State().method(), vars(library.SINGLETON)) == ("own", {})
    assert (hasattr(library, "added"), hasattr(library, "part")) == (False, True)
    assert "LEFT_BEHIND" not in os.environ


@pytest.mark.parametrize(
    ("varied", "changes", "model", "runs"),
    [
        ("deepspeed", {}, None, 1),
        ("deepspeed", {}, "my model", 1),
        ("accelerate", {}, None, 1),
        ("accelerate", {}, "my model", 2),
        ("transformers", {}, None, 2),
        ("nvidia-cublas-cu12", {}, None, 2),
        ("deepspeed", {"edits": (print,)}, None, 2),
    ],
)
def test_probes_share_a_plain_run_only_if_they_differ_in_packages_that_it_does_not_use(
    tmp_path, monkeypatch, varied, changes, model, runs
):
    calls = []
    monkeypatch.setattr(training, "fit", lambda *run: (None, calls.append(run)))
    monkeypatch.setattr(settings, "SHARED", str(tmp_path))
    monkeypatch.setattr(settings, "MODEL", model)
    plan = training.Plan("fp32", "sgd", 1, 1, blueprint=models.Blueprint(**changes))
    for release in ("old", "new"):
        monkeypatch.setattr(settings, "VARIED", {varied: release, "torch": "same"})
        training.train.__wrapped__(plan, "fp64", "cpu")
    assert len(calls) == runs
