from pathlib import Path

import pytest

from driftbisect.packages import checkouts, lockfiles, unwatched
from support.git import commit


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("Dockerfile", "RUN pip install -U vllm=={} ray\r\n", "vllm 1.0 -> 1.1"),
        ("docker/gpu.Dockerfile", "ARG FLASH_ATTN_VERSION={}", "flash-attn 1.0 -> 1.1"),
        ("Dockerfile", "FROM example.invalid/a/pytorch:{}-py3", "pytorch 1.0-py3 -> 1.1-py3"),
        ("setup.py", 'extras = {{"x": ["Vllm[audio] >= {}, <2"]}}', "vllm >=1.0,<2 -> >=1.1,<2"),
        ("install.sh", "pip install 'apex @ git+https://host/apex@v{}'", "apex @v1.0 -> @v1.1"),
        ("environment.yml", "dependencies:\n  - pytorch={}", "pytorch 1.0 -> 1.1"),
        ("other/uv.lock", '[[package]]\nname = "trl"\nversion = "{}"', "trl 1.0 -> 1.1"),
        ("install.sh", "# it was vllm=={}", None),
        ("README.md", "pip install vllm=={}", None),
        ("train.py", "assert rate=={}", None),
        ("pyproject.toml", '[project]\nname = "ours"\nversion = "{}"', None),
    ],
)
def test_a_pin_is_found_in_each_usual_spelling(tmp_path, monkeypatch, name, text, found):
    monkeypatch.setenv("DRIFTBISECT_CACHE", str(tmp_path / "cache"))
    commit(tmp_path / "ours", {"stack.txt": b"lib==1", name: text.format("1.0").encode()})
    monkeypatch.chdir(tmp_path / "ours")
    Path(name).write_text(text.format("1.1"))
    old, new = map(lockfiles.read, [checkouts.file_at("HEAD", "stack.txt"), Path("stack.txt")])
    expected = [f"{found} in {name}"] if found else []
    assert list(map(str, unwatched.changed_pins(old, new))) == expected
