import json
import shlex
import subprocess
from urllib.parse import quote_plus

import pytest

from driftbisect.util import redact, shell
from driftbisect.util.redact import clean

VALUE = "s3cr3t_value"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(redact, "_remembered", {})


@pytest.mark.parametrize(
    "name",
    [
        *("HF_TOKEN", "OPENAI_APIKEY", "GH_PAT", "DB_PASS", "MYSQL_PWD", "PGPASSWORD", "my_secret"),
        *("SENTRY_DSN", "NPM_AUTH", "SECRET_KEY_BASE", "AZURE_CONNECTION_STRING", "OPENAI_KEY_2"),
    ],
)
def test_a_variable_with_a_secret_name_is_hidden(monkeypatch, name):
    monkeypatch.setenv(name, VALUE)
    assert clean(f"got {VALUE}.") == "got ***."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZERS_PARALLELISM", "disabled"),
        ("TOKENIZER", "gpt2-medium"),
        ("MAX_TOKENS", "100000000"),
        ("TOKEN_BUDGET", "100000000"),
        ("HF_TOKEN_PATH", "/home/me/token"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/gcp/key.json"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-X1/agent.7"),
        ("PAD_TOKEN", "<|endoftext|>"),
        ("TEXT_KEY", "sentence"),
        ("PYTHONPATH", "/opt/lib:/src"),
        ("GIT_AUTHOR_NAME", "Somebody"),
    ],
)
def test_an_ordinary_value_is_left_alone(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    command = f"{name}={shlex.quote(value)} python train.py --{name.lower()} {shlex.quote(value)}"
    assert clean(shell.with_variables(shell.remember_secrets(command))) == command


@pytest.mark.parametrize(
    "spell", [str, repr, ascii, json.dumps, quote_plus, lambda text: repr(json.dumps(text))]
)
def test_a_secret_is_hidden_however_it_is_escaped(monkeypatch, spell):
    secret = "first'line\"\\é x\nsecond/line"
    monkeypatch.setenv("SSH_PRIVATE_KEY", secret)
    assert clean(spell(secret)).strip("'\"") == "***"
    assert clean("[rank0]: second/line") == "[rank0]: ***"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("login hf_" + "aB3" * 12, "login ***"),
        ("ghp_" + "aB3" * 12 + " AKIA" + "A1" * 8, "*** ***"),
        ("sk-proj-" + "aB3" * 12, "***"),
        ("https://me:p%40ss@example.org/x", "https://***@example.org/x"),
        (
            "https://example.org/a?v=1&X-Amz-Signature=ab12&x=2",
            "https://example.org/a?v=1&X-Amz-Signature=***&x=2",
        ),
        ("{'Authorization': 'Bearer abcdef'}", "{'Authorization': 'Bearer ***'}"),
        ("Namespace(hub_token='abcd', lr=0.1)", "Namespace(hub_token='***', lr=0.1)"),
        ("+ WANDB_API_KEY=abcdef python", "+ WANDB_API_KEY=*** python"),
        ("api_key: 0123abcd4567", "api_key: ***"),
    ],
)
def test_a_secret_that_nobody_declared_is_known_by_its_look(text, expected):
    assert clean(text) == clean(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "    model = load(name, token=args.hub_token, api_key=api_key)",
        "KeyError: 'input_ids'. Missing key: model.layers.0.weight",
        "Unexpected token: 'hello', eos_token='</s>', tokens: 12345678",
        "hub_token=<HUB_TOKEN>, use_auth_token=False",
        "git+ssh://git@example.org/lib@abc123",
    ],
)
def test_ordinary_output_is_left_alone(text):
    assert clean(text) == text


@pytest.mark.parametrize(
    ("command", "expected", "variables"),
    [
        ("KEY=abc123 echo hi", "KEY=$KEY echo hi", {"KEY": "abc123"}),
        (
            "A=1 DB_PASS='a b$c' printenv DB_PASS",
            "A=1 DB_PASS=$DB_PASS printenv DB_PASS",
            {"DB_PASS": "a b$c"},
        ),
        (
            "export HF_TOKEN=abc; echo $HF_TOKEN",
            'export HF_TOKEN="$HF_TOKEN"; echo $HF_TOKEN',
            {"HF_TOKEN": "abc"},
        ),
        ('echo --token "x y" --lr 1', 'echo --token "$TOKEN" --lr 1', {"TOKEN": "x y"}),
        ("echo --api-key=x\\ y", 'echo --api-key="$API_KEY"', {"API_KEY": "x y"}),
        (
            "echo --token aa --token bb",
            'echo --token "$TOKEN" --token "$TOKEN_2"',
            {"TOKEN": "aa", "TOKEN_2": "bb"},
        ),
        (
            "echo -H 'Authorization: Bearer abcd'",
            "echo -H 'Authorization: Bearer '\"$AUTH_TOKEN\"",
            {"AUTH_TOKEN": "abcd"},
        ),
        (
            "echo https://me:pw@example.org",
            'echo https://"$URL_CREDENTIALS"@example.org',
            {"URL_CREDENTIALS": "me:pw"},
        ),
        (
            "echo 'https://example.org?sig=abcd&v=1'",
            "echo 'https://example.org?sig='\"$URL_SIGNATURE\"'&v=1'",
            {"URL_SIGNATURE": "abcd"},
        ),
        (
            "sh -c 'HF_TOKEN=abc printenv HF_TOKEN'",
            "sh -c 'HF_TOKEN='\"$HF_TOKEN\"' printenv HF_TOKEN'",
            {"HF_TOKEN": "abc"},
        ),
        ("HF_TOKEN=$MINE echo --token $(echo x)", "HF_TOKEN=$MINE echo --token $(echo x)", {}),
    ],
)
def test_a_command_takes_its_secrets_from_variables_and_still_works(command, expected, variables):
    assert shell.with_variables(shell.remember_secrets(command)) == expected
    whole = shlex.join(["driftbisect", "check", "--run", expected])
    assert clean(shell.with_variables(whole)) == whole

    def output(line, **env):
        return subprocess.check_output(
            ["/bin/sh", "-c", line], env={"PATH": "/usr/bin:/bin", **env}
        )

    assert output(expected, **variables) == output(command)


def test_a_secret_of_the_command_is_hidden_in_its_output():
    shell.remember_secrets(f"wandb login {VALUE} && python train.py hub.token=other_value")
    assert clean(f"{VALUE}, other_value") == "***, ***"
