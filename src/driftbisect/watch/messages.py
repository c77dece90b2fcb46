"""Writes the GitHub issue, and the Slack and Teams messages, about a regression."""

from typing import Any

from driftbisect.known_bugs import explaining
from driftbisect.reports import costs, markdown, phrases
from driftbisect.util.text import count, some
from driftbisect.watch.state import Regression

# Within the limits of GitHub, Slack and Teams.
ISSUE_BYTES = 60_000
TITLE_CHARACTERS = 140
CHAT_CHARACTERS = 1_500
Json = dict[str, Any]


def marker(regression: Regression) -> str:
    """Return the hidden comment that starts an issue's body, and by which the issue is found."""
    return f"<!-- driftbisect: {regression.name} -->"


def title(regression: Regression) -> str:
    what = "CHANGED" if regression.finding.kind == "change" else "Regression"
    what = " and ".join(dict.fromkeys(cost.word for cost in regression.finding.costs)) or what
    return f"{what} in {regression.release}"[:TITLE_CHARACTERS]


def status(regression: Regression) -> str:
    """Say in a sentence where the regression stands."""
    if regression.fixed_in:
        return f"Fixed: every case passes again at {regression.fixed_in}."
    if regression.accepted:
        return f"Accepted in the matrix file: {regression.accepted}"
    if regression.finding.costs:
        return f"{'; '.join(map(costs.verdict, regression.finding.costs))}, on {regression.device}."
    if not regression.failing:
        changed = count(len(regression.finding.cases), "case")
        return f"{changed} changed at {regression.finding.after}, on {regression.device}."
    failing = count(len(regression.failing), "case")
    return f"{failing} still failing at {regression.last_bad}, on {regression.device}."


def issue(regression: Regression) -> Json:
    """Return the title and the body of the regression's issue."""
    finding = regression.finding
    blocks = [
        marker(regression),
        f"**{markdown.text(status(regression))}**",
        *markdown.finding_blocks(finding),
        *markdown.advisory_blocks(explaining.advisories_of(finding)),
    ]
    names_one_release = not (finding.untested or finding.moved_with)
    may_be_intended = finding.kind == "change" or finding.costs
    if may_be_intended and regression.status == "open" and names_one_release:
        entry = f'package = "{finding.name}"\nrelease = "{finding.after}"\nreason = "..."'
        blocks += [
            "If the change is intended, add this to the matrix file, and the issue is closed:",
            markdown.fenced(f"[[accepted]]\n{entry}"),
        ]
    return {"title": title(regression), "body": markdown.fitted(blocks, ISSUE_BYTES)}


def _summary(regression: Regression) -> list[str]:
    finding = regression.finding
    lines = [status(regression), f"{phrases.scope(finding)}: {some(finding.cases)}"]
    return [line[:CHAT_CHARACTERS] for line in lines]


def slack(regression: Regression, link: str | None) -> Json:
    """Return a Block Kit message. Its texts are plain_text, which can mention nobody."""

    def block(kind: str, text: str) -> Json:
        return {"type": kind, "text": {"type": "plain_text", "text": text, "emoji": False}}

    blocks = [block("header", title(regression))]
    blocks += [block("section", line) for line in _summary(regression)]
    if link:
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": f"<{link}|Issue>"}})
    return {"text": f"{title(regression)}: {regression.status}", "blocks": blocks}


def teams(regression: Regression, link: str | None) -> Json:
    """Return an Adaptive Card for a Workflows webhook. Its TextRuns are not read as Markdown."""

    def block(text: str, **style: str) -> Json:
        return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}

    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [block(title(regression), weight="bolder"), *map(block, _summary(regression))],
        "actions": [{"type": "Action.OpenUrl", "title": "Issue", "url": link}] if link else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}
