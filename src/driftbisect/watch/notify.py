"""Tells GitHub, Slack and Teams whatever the state says that they have not heard yet."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass

from driftbisect.util import http, paths
from driftbisect.util.errors import Error, MachineError
from driftbisect.watch import messages
from driftbisect.watch.github import GitHub
from driftbisect.watch.state import Regression, State

LABEL = "driftbisect"
# The state may come from a job that ran upstream code, which must not be able to flood anyone.
MOST_PER_RUN = 20
_CHATS = {"slack": messages.slack, "teams": messages.teams}


@dataclass(frozen=True)
class Notifier:
    github: GitHub | None
    webhooks: dict[str, str]

    @classmethod
    def from_environment(cls) -> "Notifier":
        """Takes the secrets out of the environment, so that no release under test inherits them."""
        urls = {chat: os.environ.pop(f"{chat.upper()}_WEBHOOK_URL", "").strip() for chat in _CHATS}
        return cls(GitHub.from_environment(), {chat: url for chat, url in urls.items() if url})

    def announce(self, state: State, save: Callable[[], None]) -> None:
        """One channel's failure does not silence the others. The next run makes up for it."""
        failures: dict[str, str] = {}
        for regression in self._news(state, bool(self.github)):
            link = None
            for channel in self._behind(regression, bool(self.github)):
                if channel in failures:
                    continue
                try:
                    if channel == "github":
                        link = self._sync_issue(regression)
                    else:
                        message = _CHATS[channel](regression, link)
                        http.send(channel, "POST", self.webhooks[channel], json=message)
                except Error as error:
                    failures[channel] = str(error)
                    continue
                regression.told[channel] = _gist(regression, channel)
                save()
        if failures:
            raise MachineError("\n".join(failures.values()))

    def rehearse(self, state: State) -> None:
        for regression in self._news(state, github=True):
            for channel in self._behind(regression, github=True):
                print(f"\nWould send to {channel}:")
                if channel == "github":
                    issue = messages.issue(regression)
                    print(f"{issue['title']} ({regression.status})\n{issue['body']}")
                else:
                    print(json.dumps(_CHATS[channel](regression, None), indent=1))

    def _news(self, state: State, github: bool) -> list[Regression]:
        return [r for r in state.regressions if self._behind(r, github)][:MOST_PER_RUN]

    def _behind(self, regression: Regression, github: bool) -> list[str]:
        channels = ["github"] * github + list(self.webhooks)
        return [c for c in channels if regression.told.get(c) != _gist(regression, c)]

    def _sync_issue(self, regression: Regression) -> str | None:
        """The issue is found by its label and marker. A number from the state could be anyone's."""
        assert self.github
        content, marker = messages.issue(regression), messages.marker(regression)
        if "github" in regression.told:
            issue = self.github.find_issue(LABEL, marker)
        else:
            issue = self.github.find_or_open_issue(LABEL, marker, content)
        if issue is None:  # someone deleted it, or took the label off
            return None
        changes = {"body": content["body"]} if issue["body"] != content["body"] else {}
        if regression.fixed_in and issue["state"] == "open":
            changes |= {"state": "closed", "state_reason": "completed"}
        if changes:
            self.github.edit_issue(issue["number"], changes)
        return str(issue["html_url"])


def _gist(regression: Regression, channel: str) -> str:
    """An issue follows every change. A chat hears only of the start and the end."""
    if channel != "github":
        return regression.status
    return paths.digest(regression.model_dump(exclude={"told"}))
