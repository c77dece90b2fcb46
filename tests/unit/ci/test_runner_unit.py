import re
import subprocess
from pathlib import Path

RUNNERS = Path(__file__).parents[3] / "runners"
# These hand on what they are given, so the request's header comes out as docker's output.
STAND_INS = {
    "curl": 'for word; do case "$word" in @*) cat "${word#@}";; esac; done',
    "jq": '[ "$1" = --null-input ] || cat',
    "docker": 'echo "$ACTIONS_RUNNER_INPUT_JITCONFIG"',
}


def test_the_token_is_found_with_only_what_an_old_systemd_provides(tmp_path):
    unit = (RUNNERS / "driftbisect-runner.service").read_text()
    assert "%d" not in unit  # the systemd of Ubuntu 22.04 does not know it
    (name,) = re.findall(r"^LoadCredential=(\w+):", unit, re.MULTILINE)
    (tmp_path / name).write_text("secret\n")
    for program, script in STAND_INS.items():
        (tmp_path / program).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / program).chmod(0o755)

    env = {
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "CREDENTIALS_DIRECTORY": str(tmp_path),
        "REPOSITORY": "team/models",
    }
    output = subprocess.check_output(["bash", RUNNERS / "ephemeral.sh"], env=env, text=True)
    assert output == "Authorization: Bearer secret\n"
