"""What an upgrade does to each bug of a small list."""

from datetime import date
from pathlib import Path

import pytest

from driftbisect.known_bugs import declared_releases, upgrade
from driftbisect.known_bugs.bug_list import Bug, BugList

DAYS = {str(month): date(2024, month, 1) for month in range(1, 7)}


def bug(package, bad, good, **more):
    return Bug(package=package, summary="", bad=list(bad), good=list(good), cases=[], **more)


# lib 4 was not measured for "late".
KNOWN = BugList(
    format=1,
    releases={"lib": DAYS, "top": DAYS},
    bugs={
        "early": bug("lib", "22", "13"),
        "late": bug("lib", "55", "36"),
        "joint": bug("top", "22", "13", also_needs=["lib"]),
    },
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def effect(old, new):
    def read(name, text):
        Path(name).write_text(text)
        return declared_releases.in_file(Path(name), None, [], KNOWN)

    found = upgrade.effect(read("old.txt", old), read("new.txt", new), KNOWN, lambda *_: True)
    return {kind: list(names) for kind, names in vars(found).items() if names}


DOUBT = {"not_judged": ["lib"]}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("lib==1", "lib==2", {"brought_in": ["early"]}),
        ("lib==3", "lib==2", {"brought_in": ["early"]}),
        ("lib<2", "lib<3", {"brought_in": ["early"], **DOUBT}),
        ("lib==2", "lib==5", {"brought_in": ["late"], "mended": ["early"]}),
        ("lib==1", "lib==6", {}),
        ("lib==2\nsix==1", "lib==2\nsix==2", {"kept": ["early"]}),
        ("lib==4\nsix==1", "lib==4\nsix==2", {}),
        ("lib==4", "lib==5", {"perhaps_new": ["late"], **DOUBT}),
        ("lib==0.9", "lib==2", {"perhaps_new": ["early"], **DOUBT}),
        ("lib==1+a1b2c3d", "lib==2", {"perhaps_new": ["early"], **DOUBT}),
        ("six", "lib==2", {"perhaps_new": ["early"], "not_judged": ["lib", "top"]}),
        ("lib==3", "lib==4", {"unmeasured": ["late"], **DOUBT}),
        ("lib==5", "lib==7", DOUBT),
        ("lib==6", "lib>=6", DOUBT),
        ("lib @ ./fork", "lib @ ./fork", DOUBT),
        ("top==1\nlib==1", "top==2\nlib==1", {"brought_in": ["joint"]}),
        ("top==1", "top==2", {}),
        ("top==2", "top==2\nlib==1", {"perhaps_new": ["joint"], "not_judged": ["top"]}),
    ],
)
def test_a_bug_is_brought_in_only_if_the_old_stack_was_measured_good(old, new, expected):
    assert effect(old, new) == expected
