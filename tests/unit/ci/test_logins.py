import netrc
import os
import subprocess
from unittest import mock

import pytest

from driftbisect.ci import logins
from driftbisect.util import redact


@pytest.fixture(autouse=True)
def runner(tmp_path, monkeypatch):
    monkeypatch.setattr(redact, "_remembered", {})
    variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_SERVER_URL": "https://git.example"}
    variables |= {
        "PATH": os.environ["PATH"],
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    with mock.patch.dict(os.environ, variables, clear=True):
        yield


def test_an_empty_input_leaves_the_runners_own_setting():
    os.environ.update(UV_DEFAULT_INDEX="mirror", DRIFTBISECT_INDEX_URL="")
    logins.apply()
    assert (os.environ["UV_DEFAULT_INDEX"], "NETRC" in os.environ) == ("mirror", False)


def test_each_login_reaches_its_reader_and_no_log():
    os.environ.update(
        DRIFTBISECT_NETRC="machine index.example login ci password for-the-index",
        DRIFTBISECT_GIT_TOKEN="for-git",
        DRIFTBISECT_HUB_TOKEN="for-the-hub",
    )
    logins.apply()

    def asked(server):
        command, question = ["git", "credential", "fill"], f"url=https://{server}/team/lib\n"
        return subprocess.run(command, input=question, capture_output=True, text=True).stdout

    assert ("password=for-git" in asked("git.example"), asked("other.example")) == (True, "")
    assert netrc.netrc(os.environ["NETRC"]).authenticators("index.example")[2] == "for-the-index"
    assert os.environ["HF_TOKEN"] == "for-the-hub"
    assert redact.clean("for-the-index for-git for-the-hub") == "*** *** ***"
