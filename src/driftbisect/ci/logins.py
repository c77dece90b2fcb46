"""Turns the action's read-only logins into the variables that uv, git and the hub's client read.

An input that is empty sets nothing, so that a runner's own settings stay in force.
"""

import os
from pathlib import Path

from driftbisect.util import redact, secret_files


def apply() -> None:
    index, netrc, git, hub = (
        os.environ.pop(f"DRIFTBISECT_{name}", "").strip()
        for name in ("INDEX_URL", "NETRC", "GIT_TOKEN", "HUB_TOKEN")
    )
    if index:
        os.environ["UV_DEFAULT_INDEX"] = index
    if hub:
        os.environ["HF_TOKEN"] = hub
    if netrc:
        file = Path(os.environ["RUNNER_TEMP"], "driftbisect.netrc")
        file.touch(mode=0o600)
        file.write_text(f"{netrc}\n", "utf-8")
        os.environ["NETRC"] = str(file)
        for name, value in secret_files.read(file):
            redact.remember(name, value)
    if git:
        # Git asks the helper only for this server, and the token appears in no address.
        number = int(os.environ.get("GIT_CONFIG_COUNT", "0"))
        helper = '!f() { echo username=x-access-token; echo "password=$READ_ONLY_GIT_TOKEN"; }; f'
        os.environ.update(
            {
                "READ_ONLY_GIT_TOKEN": git,
                "GIT_CONFIG_COUNT": str(number + 1),
                f"GIT_CONFIG_KEY_{number}": f"credential.{os.environ['GITHUB_SERVER_URL']}.helper",
                f"GIT_CONFIG_VALUE_{number}": helper,
            }
        )
