import runpy
from datetime import date
from pathlib import Path

import pytest
import tomli
from packaging.version import Version

from driftbisect.known_bugs import bug_list
from driftbisect.known_bugs.bug_list import Bug, BugList
from driftbisect.util import paths
from harness.runner import catalogue

DOCS = Path(__file__).parents[3] / "docs"
RELEASES = {"lib": dict.fromkeys("123456", date(2025, 1, 1))}


def bug(bad, good):
    return Bug(package="lib", summary="", bad=list(bad), good=list(good), cases=[])


def test_every_entry_is_bounded_by_listed_releases_in_order():
    known = bug_list.load()
    for name, entry in known.bugs.items():
        bounds = [v for v in (entry.good_before, *entry.bad, entry.good_after) if v]
        assert bounds == sorted(bounds, key=Version), name
        assert set(bounds) == {*entry.bad, *entry.good}, name
        assert set(bounds) <= known.releases[entry.package].keys(), name


def test_a_release_between_a_good_and_a_bad_one_is_unmeasured():
    statuses = [bug("34", "16").status(Version(version)) for version in "123456"]
    assert statuses == ["good", "unmeasured", "bad", "bad", "unmeasured", "good"]


@pytest.mark.parametrize(
    ("bad", "good", "text"),
    [
        ("34", "25", "3 to 4; fixed in 5"),
        ("33", "25", "3; fixed by 5, and not measured in between"),
        ("36", "", "3 to 6, and perhaps earlier; not fixed"),
        ("34", "1", "3 to 4, and perhaps earlier, though not 1; later releases not measured"),
    ],
)
def test_the_extent_says_what_was_not_measured(bad, good, text):
    assert BugList(format=1, releases=RELEASES, bugs={}).extent(bug(bad, good)) == text


def test_the_page_of_bad_releases_is_written_from_the_list():
    page = runpy.run_path(str(DOCS / "bad_releases.py"))["page"]()
    assert (DOCS / "bad-releases.md").read_text() == page, "run nox -s docs"


def test_every_listed_case_exists():
    cases = catalogue.load(sorted(paths.CHECKS.glob("*.py")))
    listed = {symptom.id for entry in bug_list.load().bugs.values() for symptom in entry.cases}
    assert {case for case in listed if ".json" not in case} <= cases.keys()


def test_the_scored_bugs_are_in_the_list():
    rows = tomli.loads((DOCS.parent / "benchmarks" / "real_bugs.toml").read_text())["bugs"]
    assert {row["id"] for row in rows.values()} <= bug_list.load().bugs.keys()


def test_a_bug_names_the_other_libraries_that_all_its_cases_need():
    """The checks build their models with transformers, and Trainer brings accelerate."""
    known, cases = bug_list.load(), catalogue.load(sorted(paths.CHECKS.glob("*.py")))
    for name, entry in known.bugs.items():
        if needs := [set(cases[one.id].case.needs) for one in entry.cases if one.id in cases]:
            others = set.intersection(*needs) - known.with_dependencies([entry.package])
            libraries = others & known.releases.keys() - {"torch", "transformers", "accelerate"}
            assert libraries <= set(entry.also_needs) <= others, name
