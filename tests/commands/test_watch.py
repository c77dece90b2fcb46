import json

import pytest

from support import toy
from support.tool import PYTHON

GOOD, BAD = 1, 2


@pytest.fixture
def watch(tool, github):
    """Runs the watch on the given day of February 2024. Release 1.N comes out on day N + 1."""
    tool.write("mine/toy.py", toy.CHECK)
    tool.write("version_matrix.toml", "checks = ['mine']\nwatch = {packages = ['lib'], k = 'toy'}")
    tool.env |= github.env

    def arguments(day, *more):
        return "watch", "--python", PYTHON, "--as-of", f"2024-02-{day:02}", *more

    def run(day, *more):
        return tool(*arguments(day, *more))

    run.start = lambda day: tool.start(*arguments(day))
    return run


def issues(github):
    return [(issue["title"], issue["state"]) for issue in github.issues]


def test_an_issue_is_opened_once_updated_and_closed(watch, index, github):
    index.series("lib", [BAD, GOOD, GOOD, BAD, BAD, {"a": BAD}, GOOD, GOOD])
    baseline = watch(2)
    assert [probe["name"] for probe in baseline.report["probes"]] == ["lib 1.1"]

    found = watch(5)
    assert (found.code, found.findings) == (0, [("lib", "regression", "1.2", "1.3")])
    assert issues(github) == [("Regression in lib 1.3", "open")]
    assert "2 cases still failing at 1.4" in github.issues[0]["body"]

    github.after_write = pytest.fail
    assert watch(5).report["probes"] == []

    github.after_write = lambda: None
    watch(6)
    assert "1 case still failing at 1.5" in github.issues[0]["body"]
    watch(8)
    assert issues(github) == [("Regression in lib 1.3", "closed")]
    assert "passes again at 1.6" in github.issues[0]["body"]
    assert [len(messages) for messages in github.chats.values()] == [2, 2]


def test_the_options_that_a_release_adds_are_named(watch, index, tool):
    code = "VALUE = 1\nclass IterableDataset:\n    def map(self): pass"
    index.add("datasets", "1.0", code, "2024-02-01")
    index.add("datasets", "1.1", f"{code}\n    def zip(self): pass", "2024-02-02")
    tool.write("mine/toy.py", toy.CHECK.replace("lib", "datasets"))
    watch(1, "datasets")
    assert [note["text"] for note in watch(2, "datasets").report["notes"]] == [
        "datasets 1.1 adds 1 option, which the checks may not cover: IterableDataset.zip"
    ]


def test_a_dry_run_sends_and_keeps_nothing(watch, index, github, tool):
    index.series("lib", [GOOD, BAD])
    watch(1)
    before = (tool.folder / "driftbisect-watch.json").read_text()
    run = watch(2, "--dry-run")
    assert all(f"Would send to {channel}" in run.stdout for channel in ("github", "slack", "teams"))
    assert (github.issues, github.chats["slack"]) == ([], [])
    assert (tool.folder / "driftbisect-watch.json").read_text() == before


@pytest.mark.slow
def test_two_releases_on_one_day_and_a_yank(watch, index, github):
    index.series("lib", [GOOD])
    watch(1)
    index.add("lib", "1.1", f"VALUE = {BAD}", "2024-02-02", yanked=True)
    index.add("lib", "1.1.1", f"VALUE = {GOOD}", "2024-02-02")
    watch(2)
    assert issues(github) == [("Regression in lib 1.1", "closed")]
    assert "yanked: 1.1" in github.issues[0]["body"]


@pytest.mark.slow
def test_a_backport_neither_closes_an_issue_nor_goes_unchecked(watch, index, github):
    index.series("lib", [GOOD, GOOD, {"a": BAD}, {"a": BAD}])
    watch(2)
    watch(4)
    index.add("lib", "1.2.1", f"VALUE = {GOOD}", "2024-02-09")
    watch(9)
    index.add("lib", "1.0.1", f"VALUE = { {'b': BAD} }", "2024-02-10")
    assert watch(10).findings == [("lib", "regression", "1.0", "1.0.1")]
    assert issues(github) == [
        ("Regression in lib 1.2", "open"),
        ("Regression in lib 1.0.1", "open"),
    ]


@pytest.mark.slow
def test_a_neighbours_release_is_not_blamed_on_the_watched_one(watch, index, github):
    index.series("dep", [GOOD, GOOD, BAD, BAD, GOOD])
    for version, day in [("1.0", 1), ("1.1", 4), ("1.2", 5)]:
        index.add("lib", version, "from dep import VALUE", f"2024-02-0{day}", requires=["dep"])
    watch(1)
    assert watch(4).findings == [("dep", "regression", "1.1", "1.2")]
    watch(5)
    assert issues(github) == [("Regression in dep 1.2", "closed")]


def test_old_and_known_failures_open_no_issue(watch, index, github, tool):
    index.series("lib", [{"a": BAD}, BAD])
    with (tool.folder / "version_matrix.toml").open("a") as file:
        file.write("\n[[known_failures]]\ncases = 'toy[b]'\nversions = ['lib>=1.1']\n")
        file.write("signature = 'value off'\nlink = ''")
    watch(1)
    assert (watch(2).code, github.issues) == (0, [])


@pytest.mark.slow
def test_a_failure_that_gets_worse_or_turns_into_another_is_announced_once(watch, index, github):
    index.series("lib", [{"a": BAD}, {"a": 100}, {"a": 100}, {"a": "text"}, GOOD])
    watch(1)
    assert watch(4).findings == [("lib", "change", "1.0", "1.1"), ("lib", "change", "1.2", "1.3")]
    assert issues(github) == [("CHANGED in lib 1.1", "open"), ("CHANGED in lib 1.3", "open")]
    assert len(github.chats["slack"]) == 2
    watch(5)
    assert [state for _, state in issues(github)] == ["closed", "closed"]


@pytest.mark.slow
def test_a_passing_case_that_moves_is_announced_and_can_be_accepted(watch, index, github, tool):
    moving_reference = "import lib; return trace.of(value=lib.VALUE)"
    tool.write("mine/toy.py", toy.CHECK.replace("return trace.of(value=1)", moving_reference))
    index.series("lib", [1, 2, 2, 3])
    watch(1)
    assert watch(3).findings == [("lib", "change", "1.0", "1.1")]
    assert issues(github) == [("CHANGED in lib 1.1", "open")]

    # Users paste the entry from the issue. The second is accepted before it is ever announced.
    entry = github.issues[0]["body"].split("```")[-2]
    with (tool.folder / "version_matrix.toml").open("a") as file:
        file.write(entry + entry.replace("1.1", "1.3"))
    assert watch(4).findings == [("lib", "change", "1.2", "1.3")]
    assert issues(github) == [("CHANGED in lib 1.1", "closed")]
    assert len(github.chats["slack"]) == 2


def test_steps_that_are_each_too_small_are_announced_once_they_add_up(watch, index, github, tool):
    tool.write("job.py", "import lib\nfor step in range(9): print('loss:', lib.VALUE * (9 - step))")
    job = "--run", "python job.py", "--metric", "loss"
    index.series("lib", [1, 1.007, 1.014, 1.014])
    watch(1, *job)
    run = watch(4, *job)
    assert (run.code, run.findings) == (0, [("lib", "change", "1.0", "1.2")])
    assert "it drifted since 1.0" in github.issues[0]["body"]


def test_a_case_that_can_no_longer_be_run_fails_one_run(watch, index, tool):
    skip = "from lib import VALUE\n        if VALUE == 0 and self.name == 'a': raise Skip('gone')"
    check = toy.CHECK.replace("from lib import VALUE", skip + "\n        VALUE = 1")
    tool.write("mine/toy.py", check.replace("import Case,", "import Case, Skip,"))
    index.series("lib", [1, 0, 0])
    watch(1)
    run = watch(2)
    assert run.code == 3 and "Lost coverage: 1 case ran before" in run.stderr
    assert watch(3).code == 0


def test_a_release_that_cannot_be_installed_yet_is_not_lost(watch, index, github):
    index.series("lib", [GOOD])
    watch(1)
    index.add("lib", "1.1", f"VALUE = {BAD}", "2024-02-02", requires=["late"])
    assert watch(2).code == 3
    index.add("late", "1.0")
    assert watch(2).findings == [("lib", "regression", "1.0", "1.1")]


def test_a_kill_just_after_opening_an_issue_files_no_duplicate(watch, index, github, tool):
    index.series("lib", [GOOD, BAD])
    watch(1)
    process = watch.start(2)
    github.after_write = process.kill
    assert tool.finish(process).code == -9
    github.after_write = lambda: None
    assert watch(2).code == 0
    assert (issues(github), len(github.chats["slack"])) == ([("Regression in lib 1.1", "open")], 1)


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_release_does_not_lose_it(watch, index, github, tool):
    index.series("lib", [GOOD, GOOD, BAD])
    watch(1)
    process = watch.start(3)
    next(line for line in process.stderr if line.startswith("lib 1.2"))
    process.kill()
    tool.finish(process)
    assert watch(3).findings == [("lib", "regression", "1.1", "1.2")]
    assert len(github.issues) == 1


def test_releases_under_test_see_no_secret(watch, index, tool):
    index.series("lib", [GOOD])
    secrets = "$GITHUB_TOKEN$SLACK_WEBHOOK_URL$TEAMS_WEBHOOK_URL"
    assert watch(1, "--run", f'test -z "{secrets}"').results[0]["outcome"] == "pass"


@pytest.mark.parametrize("content", ["{", "{}", json.dumps({"format": 99})])
def test_a_state_that_cannot_be_read_is_left_alone(watch, tool, content):
    file = tool.write("driftbisect-watch.json", content)
    run = watch(1)
    assert (run.code, file.read_text()) == (2, content)
    assert "cannot be read as a watch's state" in run.stderr
