"""Secrets that a job gets by itself are hidden, and ordinary values are not."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from driftbisect.environments.environment import HOOK
from driftbisect.environments.recording import Recording
from driftbisect.util import redact
from driftbisect.workloads.command import job_secrets

KEY = "5c1d9e7f3a8b2c6d4e0f1a9b"


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch, tmp_path):
    monkeypatch.setattr(redact, "_remembered", {})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    "files",
    [
        {".env": f"export WANDB_API_KEY={KEY}\n"},
        {".env": f"\ufeffWANDB_API_KEY = '{KEY}' # mine\r\n"},
        {".env": f"WANDB_API_KEY={KEY}\n".encode("utf-16")},
        {".env.local": f"COMET={KEY}\n"},
        {"deploy/prod.env": f"HF_TOKEN={KEY}\n"},
        {"conf/secrets.yaml": f"wandb:\n  key: {KEY}\n"},
        {"hf_token.txt": f"{KEY}\n"},
        {"home/.netrc": f"machine api.wandb.ai\n  login user\n  password {KEY}\n"},
        {"train.sh": f"export WANDB_API_KEY={KEY}\n"},
        {"train.sh": '. "$(dirname "$0")/site/vars"', "site/vars": f"DB_PASSWORD={KEY}\nA=1"},
        {"train.sh": "W=$(cat ~/wandb.txt)", "home/wandb.txt": KEY},
    ],
)
def test_a_secret_in_a_file_that_the_shell_may_load_is_hidden(tmp_path, files):
    write(tmp_path, files)
    job_secrets.learn_from_files("sh train.sh", tmp_path)
    assert redact.clean(f"the server does not know {KEY}.") == "the server does not know ***."


def test_ordinary_values_stay(tmp_path):
    commit = "9b2f4c1e8d7a6b5c4d3e2f1a0b9c8d7e6f5a4b3c"
    files = {
        ".env": f"MODEL=Qwen/Qwen2-7B-Instruct-2507\nMODEL_REVISION={commit}\nMAX_TOKENS=1000000\n",
        ".env.example": "HF_TOKEN=deepspeed\n",
        "tokenizer.json": '{"secret": 123456, "pad_token": "padding", "target_key": "val_loss"}',
        "train.py": "api_key = args.api_key\ntoken = tokenizer\n",
        "COMMIT": commit,
    }
    write(tmp_path, files)
    job_secrets.learn_from_files("python train.py tokenizer.json COMMIT", tmp_path)
    job_secrets.learn_from_output("+ python train.py --monitor_key val_loss\n")
    text = f"Qwen/Qwen2-7B-Instruct-2507 {commit} 1000000 deepspeed 123456 padding val_loss"
    text += " args.api_key tokenizer"
    assert redact.clean(text) == text


@pytest.mark.parametrize("line", [f"+ API_TOKEN={KEY}\n", f"++ python a.py --api-key '{KEY}'\n"])
def test_a_secret_that_the_shell_echoes_is_hidden_everywhere(line):
    job_secrets.learn_from_output(line)
    assert redact.clean(f"refused {KEY}") == "refused ***"


@pytest.mark.parametrize(
    ("code", "arguments", "own"),
    [
        ("pass", [], {"SERVICE_TOKEN": KEY}),
        ("pass", ["--api-key", KEY], {}),
        ("import os; os.environ['API_KEY'] = open('blob.bin').read()", [], {}),
        ("open('elsewhere/login.toml').read()", [], {}),
    ],
)
def test_python_reports_its_secrets_and_not_ours(tmp_path, code, arguments, own):
    write(tmp_path, {"blob.bin": KEY, "elsewhere/login.toml": f'password = "{KEY}"'})
    variables = {"PYTHONPATH": str(HOOK.parent), "DRIFTBISECT_BYTECODE": str(tmp_path / "pyc")}
    stack = SimpleNamespace(root=tmp_path, package_folders=list, variables=lambda: variables)
    stack.variant = SimpleNamespace(watched=())
    recording = Recording(stack, tmp_path)
    given = {**os.environ, "OUR_TOKEN": "of-our-own", **recording.variables()}
    given |= job_secrets.hook_variables(given) | own
    subprocess.run([sys.executable, "-c", code, *arguments], env=given, cwd=tmp_path, check=True)
    job_secrets.learn_from_processes(recording)
    assert redact.clean(f"refused {KEY}") == "refused ***"
    assert "of-our-own" not in str(recording.events("variable"))
