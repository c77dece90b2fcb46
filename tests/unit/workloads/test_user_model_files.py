import os

import pytest

from driftbisect.util.errors import UsageError
from driftbisect.workloads.checks import user_model


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text('{"model_type": "llama"}')
    (tmp_path / "model" / "model.safetensors").write_bytes(b"1234")
    return tmp_path / "model"


def test_a_new_checkout_is_the_same_model_and_other_weights_are_not(model):
    before = user_model.identity(model)
    os.utime(model / "model.safetensors", (0, 0))
    assert user_model.identity(model) == before
    (model / "model.safetensors").write_bytes(b"1235")
    assert user_model.identity(model) != before


def test_a_new_download_of_large_weights_is_the_same_model(model, tmp_path, monkeypatch):
    monkeypatch.setattr(user_model, "LARGEST_READ", 0)
    (tmp_path / "blobs").mkdir()
    blob = (model / "model.safetensors").rename(tmp_path / "blobs" / ("a" * 64))
    (model / "model.safetensors").symlink_to(blob)
    before = user_model.identity(model)
    os.utime(blob, (0, 0))
    assert user_model.identity(model) == before


def test_a_model_must_fit_the_memory_of_the_job(model):
    with pytest.raises(UsageError, match="--layers 2"):
        user_model.locate(str(model), shrunk=False, memory_bytes=10)
