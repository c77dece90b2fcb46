"""Writes bad-releases.md from known_bugs.toml: nox -s docs"""

from pathlib import Path

from driftbisect.known_bugs import bug_list
from driftbisect.known_bugs.bug_list import Bug

DOCS = Path(__file__).parent
HEAD = """\
# Bad releases

Every bug in [`known_bugs.toml`](../known_bugs.toml), from which `nox -s docs` writes this page.
[`driftbisect audit`](audit.md) picks out yours, and that page says how the list was measured. A
release that is not listed can still be wrong.
"""


def upstream(name: str, bug: Bug) -> str:
    links = [f"[{link.rpartition('/')[2]}]({link})" for link in bug.links]
    if (DOCS / "upstream" / f"{name}.md").exists():
        links.append(f"[text to file](upstream/{name}.md)")
    return ", ".join(links)


def page() -> str:
    known, lines = bug_list.load(), [HEAD]
    for package in known.releases:
        lines += [f"## {package}\n", "| id | what goes wrong | releases | upstream |"]
        lines.append("|---|---|---|---|")
        for name, bug in known.of(package).items():
            lines.append(
                f"| {name} | {bug.description} | {known.extent(bug)} | {upstream(name, bug)} |"
            )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    (DOCS / "bad-releases.md").write_text(page(), "utf-8")
