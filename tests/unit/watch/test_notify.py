import json
import time

import pytest
from pydantic import ValidationError
from slack_sdk.models.blocks import Block

from driftbisect.model.finding import Change, Finding
from driftbisect.model.result import Result
from driftbisect.util.errors import MachineError
from driftbisect.watch import messages
from driftbisect.watch.notify import LABEL, MOST_PER_RUN, Notifier
from driftbisect.watch.state import Regression, State

HOSTILE = "<!channel> @team [a](http://b) é"


def regression(after="1.1", cases=1, package="lib"):
    names = [f"toy[{HOSTILE},{number}]" for number in range(cases)]
    bad = {"outcome": "crash", "message": HOSTILE * 100}
    changes = [
        Change(before=Result(case=n, outcome="pass"), after=Result(case=n, **bad)) for n in names
    ]
    finding = Finding(
        package=package, kind="regression", before="1.0", after=after, cases=names, changes=changes
    )
    return Regression(
        finding=finding, device="cpu", failing=dict.fromkeys(names, "x"), last_bad="2"
    )


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(time, "sleep", (seen := []).append)
    return seen


@pytest.fixture
def announce(github, monkeypatch, waits):
    for name, value in github.env.items():
        monkeypatch.setenv(name, value)
    announcer = Notifier.from_environment()
    return lambda *found: announcer.announce(State(format=1, regressions=list(found)), lambda: None)


@pytest.mark.parametrize("took_effect", [True, False])
def test_a_5xx_while_opening_gives_exactly_one_issue(announce, github, took_effect):
    github.faults = [("GET", "issues", 503, {}, False), ("POST", "issues", 502, {}, took_effect)]
    announce(regression())
    assert (len(github.issues), github.faults) == (1, [])


def test_rate_limits_are_waited_out(announce, github, waits):
    spent = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 100}
    github.faults = [
        ("GET", "issues", 403, spent, False),
        ("POST", "issues", 429, {"retry-after": 7}, False),
    ]
    announce(regression())
    assert len(github.issues) == 1
    assert waits == [pytest.approx(100, abs=20), 7]


def test_an_issue_is_found_on_a_later_page_and_an_outsiders_copy_is_ignored(announce, github):
    marker = messages.marker(regression())
    github.open_issue("forged", marker, [])
    for body in [None, "other", messages.marker(regression("1.10")), "", marker]:
        github.open_issue("older", body, [LABEL])
    announce(regression())
    assert [issue["number"] for issue in github.issues if "BROKEN" in (issue["body"] or "")] == [6]


def test_an_issue_that_a_person_closed_stays_closed(announce, github):
    announce(found := regression())
    github.issues[0]["state"] = "closed"
    found.last_bad = "3"
    announce(found)
    assert [(i["state"], "failing at 3" in i["body"]) for i in github.issues] == [("closed", True)]


def test_a_channel_that_is_down_is_told_next_time_and_its_url_is_never_shown(announce, github):
    github.faults = [("POST", "slack", 500, {}, False)] * 4
    with pytest.raises(MachineError) as failure:
        announce(found := regression())
    assert "hooks" not in str(failure.value)
    announce(found)
    assert [len(github.issues), *map(len, github.chats.values())] == [1, 1, 1]


@pytest.mark.parametrize("chat", ["slack", "teams"])
@pytest.mark.parametrize("answer", ["redirect", (200, "<html>Sign in"), (304, ""), (404, "")])
def test_only_the_services_own_confirmation_counts_as_sent(announce, github, chat, answer):
    if answer == "redirect":
        github.faults = [("POST", chat, 302, {"Location": f"{github.url}/home"}, False)]
    else:
        github.chat_answers[chat] = answer
    with pytest.raises(MachineError, match=f"{chat.upper()}_WEBHOOK_URL failed"):
        announce(found := regression())
    assert set(found.told) == {"github", "slack", "teams"} - {chat}


def test_a_redirected_edit_of_an_issue_is_made_again_next_time(announce, github):
    announce(found := regression())
    found.fixed_in = "3"
    github.faults = [("PATCH", "issues/1", 302, {"Location": f"{github.url}/home"}, False)]
    with pytest.raises(MachineError, match="302"):
        announce(found)
    announce(found)
    assert github.issues[0]["state"] == "closed"


def test_a_state_cannot_flood_or_forge(announce, github):
    announce(*(regression(f"1.{minor}") for minor in range(1, 40)))
    assert len(github.issues) == MOST_PER_RUN
    with pytest.raises(ValidationError):
        regression(package="lib --> <!channel>")


def test_a_thousand_cases_fit_every_channel_and_stay_text(announce, github):
    announce(regression(cases=1000))
    assert len(github.issues[0]["body"].encode()) <= 65_536
    assert "@team" not in github.issues[0]["body"]

    (slack,), (teams,) = github.chats.values()
    for block in slack["blocks"]:
        Block.parse(block).validate_json()
        assert block["text"]["type"] == "plain_text" or HOSTILE not in block["text"]["text"]
    assert HOSTILE not in slack["text"]
    (attachment,) = teams["attachments"]
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert {block["type"] for block in attachment["content"]["body"]} == {"RichTextBlock"}
    assert len(json.dumps(teams)) < 28_000
