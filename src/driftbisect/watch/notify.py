"""Sends each regression's news to the channels that have not had it: GitHub, Slack and Teams."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import requests

from driftbisect.util import http, paths
from driftbisect.util.errors import Error, MachineError
from driftbisect.watch import messages
from driftbisect.watch.github import GitHub
from driftbisect.watch.state import Regression, State

LABEL = "driftbisect"
# The state may come from a job that ran upstream code, which must not be able to flood anyone.
MOST_PER_RUN = 20


def _slack_confirms(response: requests.Response) -> bool:
    """An incoming webhook answers "ok". One from Slack's workflow builder says so in JSON."""
    return response.status_code == 200 and "".join(response.text.split()) in ("ok", '{"ok":true}')


def _teams_confirms(response: requests.Response) -> bool:
    """A Workflows webhook answers 202 before its flow has run, and says no more after that.

    A connector answers 200 even with an error's text.
    """
    is_bare = response.text.strip() in ("", "1", "ok")
    return response.status_code == 202 or (response.status_code == 200 and is_bare)


@dataclass(frozen=True)
class _Chat:
    # Makes the message from a regression and the link to its issue.
    message: Callable[[Regression, str | None], messages.Json]
    confirms: Callable[[requests.Response], bool]


_CHATS = {
    "slack": _Chat(messages.slack, _slack_confirms),
    "teams": _Chat(messages.teams, _teams_confirms),
}


@dataclass(frozen=True)
class Notifier:
    github: GitHub | None
    # The URL for each chat that is turned on.
    webhooks: dict[str, str]

    @classmethod
    def from_environment(cls) -> "Notifier":
        """Read the secrets and remove them from the environment, which releases would inherit."""
        urls = {chat: os.environ.pop(f"{chat.upper()}_WEBHOOK_URL", "").strip() for chat in _CHATS}
        return cls(GitHub.from_environment(), {chat: url for chat, url in urls.items() if url})

    def announce(self, state: State, save: Callable[[], None]) -> None:
        """Send what is new, and `save` the state after each message that arrived.

        If a channel fails, the others still get their messages, and then an error is raised. The
        next run sends what the failed channel missed.
        """
        channels = ["github", *self.webhooks] if self.github else list(self.webhooks)
        failures: dict[str, str] = {}
        for regression in _with_news(state, channels):
            link = None
            for channel in _uninformed(regression, channels):
                if channel in failures:
                    continue
                try:
                    if channel == "github":
                        link = self._update_issue(regression)
                    else:
                        self._post(channel, regression, link)
                except Error as error:
                    failures[channel] = str(error)
                    continue
                regression.told[channel] = _news(regression, channel)
                save()
        if failures:
            raise MachineError("\n".join(failures.values()))

    def preview(self, state: State) -> None:
        """Print what `announce` would send. Issues are shown even if there is no token."""
        channels = ["github", *self.webhooks]
        for regression in _with_news(state, channels):
            for channel in _uninformed(regression, channels):
                print(f"\nWould send to {channel}:")
                if channel == "github":
                    issue = messages.issue(regression)
                    print(f"{issue['title']} ({regression.status})\n{issue['body']}")
                else:
                    print(json.dumps(_CHATS[channel].message(regression, None), indent=1))

    def _post(self, channel: str, regression: Regression, link: str | None) -> None:
        chat, service = _CHATS[channel], f"The message to {channel.upper()}_WEBHOOK_URL"
        message = chat.message(regression, link)
        http.send(service, "POST", self.webhooks[channel], chat.confirms, json=message)

    def _update_issue(self, regression: Regression) -> str | None:
        """Open, edit or close the regression's issue, and return its URL.

        The issue is found by its label and marker. The state holds no issue number, because a job
        that ran upstream code could then have any issue overwritten.
        """
        assert self.github
        content, marker = messages.issue(regression), messages.marker(regression)
        if "github" in regression.told:
            issue = self.github.find_issue(LABEL, marker)
        else:
            issue = self.github.find_or_open_issue(LABEL, marker, content)
        if issue is None:  # someone deleted it, or took the label off
            return None
        changes = {"body": content["body"]} if issue["body"] != content["body"] else {}
        if regression.status != "open" and issue["state"] == "open":
            changes |= {"state": "closed", "state_reason": "completed"}
        if changes:
            self.github.edit_issue(issue["number"], changes)
        return str(issue["html_url"])


def _with_news(state: State, channels: Sequence[str]) -> list[Regression]:
    return [r for r in state.regressions if _uninformed(r, channels)][:MOST_PER_RUN]


def _uninformed(regression: Regression, channels: Sequence[str]) -> list[str]:
    """Return the channels whose last message about the regression is out of date."""
    if regression.accepted:  # only those who have heard of it need to hear that it is over
        channels = [channel for channel in channels if channel in regression.told]
    return [c for c in channels if regression.told.get(c) != _news(regression, c)]


def _news(regression: Regression, channel: str) -> str:
    """Return a text that changes whenever the channel should be told again.

    An issue follows every change. A chat hears only that a regression was found, and that it ended.
    """
    if channel != "github":
        return regression.status
    return paths.digest(regression.model_dump(exclude={"told"}))
