"""--model with the name of a model on the hub, while the hub is down."""

import pytest

COMMIT = "0" * 40


@pytest.fixture
def snapshot(tool, index, tmp_path):
    """The model's folder in the hub's cache. The hub's address answers 503."""
    index.status = 503
    tool.env |= {"HF_ENDPOINT": index.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
    model = tmp_path / "hub" / "models--me--tiny"
    (model / "refs").mkdir(parents=True)
    (model / "refs" / "main").write_text(COMMIT)
    folder = model / "snapshots" / COMMIT
    folder.mkdir(parents=True)
    (folder / "config.json").write_text('{"model_type": "llama", "num_hidden_layers": 2}')
    return folder


def test_a_cached_model_needs_no_hub_once_all_its_shards_are_there(tool, snapshot):
    (snapshot / "model-00001-of-00002.safetensors").write_text("weights")
    partial = tool("list", "--model", "me/tiny")
    assert (partial.code, "are not all in its cache" in partial.stderr) == (3, True)

    (snapshot / "model-00002-of-00002.safetensors").write_text("weights")
    whole = tool("list", "--model", "me/tiny")
    assert (whole.code, whole.stderr, "attention[model,cache]" in whole.stdout) == (0, "", True)


def test_a_model_that_is_not_cached_is_a_failure_of_the_machine(tool, snapshot):
    run = tool("list", "--model", "me/other")
    assert (run.code, "Cannot download me/other" in run.stderr) == (3, True)
