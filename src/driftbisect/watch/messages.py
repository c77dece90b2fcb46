"""What an issue and a chat message say about a regression."""

from typing import Any

from driftbisect.reports import markdown, phrases
from driftbisect.util.text import count, some
from driftbisect.watch.state import Regression

ISSUE_BYTES = 60_000
CHAT_CHARACTERS = 1_500
Json = dict[str, Any]


def marker(regression: Regression) -> str:
    return f"<!-- driftbisect: {regression.name} -->"


def title(regression: Regression) -> str:
    return f"Regression in {regression.name}"[:140]


def status(regression: Regression) -> str:
    if regression.fixed_in:
        return f"Fixed: every case passes again at {regression.fixed_in}."
    failing = count(len(regression.failing), "case")
    return f"{failing} still failing at {regression.last_bad}, on {regression.device}."


def issue(regression: Regression) -> Json:
    blocks = [
        marker(regression),
        f"**{markdown.text(status(regression))}**",
        *markdown.finding_blocks(regression.finding),
    ]
    return {"title": title(regression), "body": markdown.fitted(blocks, ISSUE_BYTES)}


def _summary(regression: Regression) -> list[str]:
    finding = regression.finding
    lines = [status(regression), f"{phrases.scope(finding)}: {some(finding.cases)}"]
    return [line[:CHAT_CHARACTERS] for line in lines]


def slack(regression: Regression, link: str | None) -> Json:
    """Block Kit. Slack reads no markup and no mention in plain_text."""

    def block(kind: str, text: str) -> Json:
        return {"type": kind, "text": {"type": "plain_text", "text": text, "emoji": False}}

    blocks = [block("header", title(regression))]
    blocks += [block("section", line) for line in _summary(regression)]
    if link:
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": f"<{link}|Issue>"}})
    return {"text": f"{title(regression)}: {regression.status}", "blocks": blocks}


def teams(regression: Regression, link: str | None) -> Json:
    """An Adaptive Card, for a Workflows webhook. Unlike a TextBlock, a TextRun is not Markdown."""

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
