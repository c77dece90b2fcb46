from pathlib import Path

import pytest

from driftbisect.config import matrix_file
from driftbisect.util.errors import UsageError


def test_paths_start_from_the_files_folder(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    (tmp_path / "ci" / "mine").mkdir(parents=True)
    file = load("""
        checks = ["mine"]
        [cells.a]
        compare = "../uv.lock[cuda]"
        from = " base.txt "
        ds_config = ["zero.json", "/etc/zero.json", "~/zero.json"]
        accelerate_config = "fsdp.yaml"
    """)
    cell = file.cells["a"]
    assert file.checks == [str(tmp_path.resolve() / "ci" / "mine")]
    assert (cell.compare, cell.from_path) == ("ci/../uv.lock[cuda]", Path("ci/base.txt"))
    assert list(map(str, cell.ds_configs)) == [
        "ci/zero.json",
        "/etc/zero.json",
        "/home/me/zero.json",
    ]
    assert cell.accelerate_configs == (Path("ci/fsdp.yaml"),)


def test_the_chosen_file_comes_before_the_local_one_and_that_before_the_bundled_one():
    assert "latest" in matrix_file.load(None).cells
    Path("version_matrix.toml").write_text("cells.local = {}")
    Path("other.toml").write_text("cells.chosen = {}")
    assert list(matrix_file.load(None).cells) == ["local"]
    assert list(matrix_file.load(Path("other.toml")).cells) == ["chosen"]
    with pytest.raises(UsageError, match=r"Cannot read none\.toml"):
        matrix_file.load(Path("none.toml"))


def test_a_file_saved_on_windows_works(load):
    assert load(b"\xef\xbb\xbftimeout = 0.2\r\n").timeout == 0.2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timout = 5", "unknown key 'timout'. Did you mean timeout?"),
        ("timeout = 'long'", "timeout: Input should be a valid number"),
        ("timeout = ", "is not valid TOML"),
        ("checks = ['absent']", "absent is not a folder"),
        ("runners.cudda = []", "unknown key 'cudda'. Did you mean cuda?"),
        ("cells.'a b' = {}", "a cell's name is"),
        ("cells.a.pin = []", "cells.a: unknown key 'pin'. Did you mean pins?"),
        ("cells.a.ds-config = 'a'", "unknown key 'ds-config'. Did you mean ds_config?"),
        ("cells.a.expression = 'zero'", "unknown key 'expression'"),
        ("cells.a.python = 3.10", "cells.a.python: Input should be a valid string"),
        ("cells.a.ranks = true", "cells.a.ranks: Input should be a valid integer"),
        ("cells.a.ranks = 0", "cells.a.ranks: '0' is not a whole number from 1 to 16"),
        ("cells.a.adapt = 'yes'", "cells.a.adapt: Input should be a valid boolean"),
        ("cells.a.device = 'tpu'", "cells.a.device: 'tpu' is not one of 'cpu', 'cuda'"),
        ("cells.a.tolerance = 5", "cells.a.tolerance: '5.0' is not a share"),
        ("cells.a.with = ['a', 'b=1']", "cells.a.with.1: 'b=1' is not a requirement"),
        ("cells.a.from = ''", "cells.a.from.0: The path is empty"),
        ("cells.a.k = 'zero and'", "cells.a.k: Cannot read -k"),
        ("cells.a = { run = 'a', k = 'zero' }", "run replaces the checks"),
        ("cells.a = { run = 'a', ds_config = 'a' }", "run replaces the checks"),
        ("cells.a.metric = 'loss'", "metric needs a command in run"),
        ("cells.a = { compare = 'a', pins = ['b'] }", "compare gives both stacks"),
        ("cells.a.untested = ['a']", "so it needs compare"),
        ("watch.untested = ['a']", "watch: unknown key 'untested'"),
        ("cells.a.exclude = [{lib = '1'}]", "exclude names lib 1, which is not in versions"),
        ("cells.a.exclude = [{}]", "would remove every combination"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(load, text, message):
    with pytest.raises(UsageError) as refusal:
        load(text)
    assert str(refusal.value).startswith("ci/matrix.toml") and message in str(refusal.value)
