"""Each probe gets the user's own config file, or a mix with the same spelling and surroundings."""

import subprocess

import pytest

from driftbisect.util.errors import UsageError
from driftbisect.workloads.config_pair import FOLDER, ConfigPair, kind_of


@pytest.fixture
def pair(tmp_path):
    def read(suffix, good, bad, names=("good", "bad")):
        files = [tmp_path / f"{name}.{suffix}" for name in names]
        for file, text in zip(files, (good, bad), strict=True):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return ConfigPair.read(*files)

    return read


def mix(pair, *keys):
    return pair.file(keys).content.decode()


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("json", '\ufeff{ "a":1.0,\r\n\t"b":X }'.encode()),
        ("json", '{"a": "é", "b": X}'.encode("utf-16")),
        ("json", b"{\n  // mine\n  a: 1.0\n  b: X\n}"),
        ("yaml", b"# mine\r\na: &a 1e-4  # why\r\nb: X"),
        ("toml", b"a = 1e-4  # why\nb=X"),
        ("env", b"# caf\xe9\nexport a=$HOME/x\nb=X"),
    ],
)
def test_each_end_is_the_users_file_byte_for_byte(pair, suffix, text):
    good, bad = text.replace(b"X", b"1"), text.replace(b"X", b"2")
    found = pair(suffix, good, bad)
    assert (list(found.keys), found.change("b").replace('"', "")) == (["b"], "1 -> 2")
    assert (found.file([]).content, found.file(["b"]).content) == (good, bad)


@pytest.mark.parametrize(
    ("suffix", "good", "bad"),
    [
        ("json", '{"n": 1.0}', '{"n": 1}'),
        ("json", '{"n": [true]}', '{"n": [1]}'),
        ("json", "{n: 1.0\n}", "{n: 1\n}"),
        ("yaml", "n: 1.0", "n: 1"),
        ("yaml", "n: 1e-4", "n: '1e-4'"),
        ("yaml", "n: no", "n: false"),
        ("yaml", "n: !new:Adam {lr: 1}", "n: !new:SGD {lr: 1}"),
        ("toml", "n = 1.0", "n = 1"),
        ("env", "n=$A", "n='$A'"),
    ],
)
def test_values_that_a_reader_may_tell_apart_differ(pair, suffix, good, bad):
    assert list(pair(suffix, good, bad).keys) == ["n"]


def test_a_json_mix_keeps_its_numbers(pair):
    found = pair("json", '{"a": [1.0, 5e8, NaN], "b": 1}', '{"b": 2.50, "c": {"d": 1E-4, "e": 0}}')
    assert mix(found, "b", "c.d") == (
        '{\n  "a": [1.0, 5e8, NaN],\n  "b": 2.50,\n  "c": {\n    "d": 1E-4\n  }\n}\n'
    )


def test_a_yaml_mix_keeps_spelling_tags_and_the_header(pair):
    same = "# @package _global_\nlr: 1e-4\non: 010\ntime: 12:30:00\nempty:\nref: ${a.b}\nq: '5'\n"
    added = "opt: !new:Adam\n  eps: 1.0e-08\n"
    found = pair("yaml", same + "x: 1\n", f"{same}x: 2\n{added}  other: 1\n")
    assert mix(found, "opt.eps") == f"{same}x: 1\n{added}"


def test_a_yaml_mix_changes_one_use_of_a_shared_section(pair):
    found = pair("yaml", "a: &s {k: 1, j: 1}\nb: {<<: *s}", "a: {k: 2, j: 1}\nb: {k: 2, j: 1}")
    assert mix(found, "a.k") == "a:\n  k: 2\n  j: 1\nb:\n  k: 1\n  j: 1\n"


def test_a_toml_mix_is_the_good_file_edited(pair):
    good = "# mine\n[train]\nlr = 1e-4  # why\nstage = 1\nold = true\n"
    found = pair("toml", good, "[train]\nlr = 1e-4\nstage = 0x2\n[data]\nn = 1_000\nm = 1\n")
    assert mix(found, "train.stage", "train.old", "data.n") == (
        "# mine\n[train]\nlr = 1e-4  # why\nstage = 0x2\n\n[data]\nn = 1_000\n"
    )


def test_an_env_mix_gives_what_a_shell_gives(pair, tmp_path):
    rest = "export DATA=$ROOT/${SET:-train}\nRAW='$ROOT'\nHERE=~/x\nA=1\nA=$A$A\n"
    found = pair("env", f"set -a\n{rest}B=1", f"set -a\nROOT=store\n{rest}B=2")
    assert mix(found, "ROOT") == f"set -a\nROOT=store\n{rest}B=1\n"
    script = '. "$0"; echo "$DATA $RAW $HERE $A"'
    said = subprocess.check_output(["sh", "-c", script, found.file(["ROOT"]).write(tmp_path / "t")])
    variables = found.variables(["ROOT"])
    assert [variables[name] for name in ("DATA", "RAW", "HERE", "A")] == said.decode().split()


def test_relative_includes_work_and_the_users_folder_is_untouched(pair, tmp_path):
    found = pair("json", '{"a": 1}', '{"a": 2}', names=("conf/exp/good", "conf/exp/bad"))
    (tmp_path / "conf" / "base.json").write_text("base")
    for _ in range(2):
        folder = found.file([]).write(tmp_path / "scratch").resolve().parent
    assert (folder / "../base.json").read_text() == "base"
    assert (folder / "good.json").read_text() == '{"a": 1}'
    assert (tmp_path / "conf/exp/bad.json").read_text() == '{"a": 2}'


def test_a_file_that_includes_the_other_does_not_hide_it(pair):
    assert pair("json", '{"extends": "bad.json"}', '{"a": 1}').file([]).name == "good.json"


def test_the_folder_is_searched_like_a_key(pair, tmp_path):
    found = pair("json", '{"a": 1}', '{"a": 2}', names=("v1/config", "v2/config"))
    assert list(found.keys) == ["a", FOLDER]
    assert [found.file(keys).beside.name for keys in (["a"], [FOLDER])] == ["v1", "v2"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('[project]\nname = "run"\n[train]\nlr = 1', "toml"),
        ('[project]\ndependencies = ["torch"]', None),
        ('lock-version = "1.0"', None),
        ('[[package]]\nname = "torch"', None),
    ],
)
def test_a_toml_file_of_packages_is_a_stack(tmp_path, text, kind):
    (tmp_path / "old.toml").write_text(text)
    assert kind_of(tmp_path / "old.toml") == kind


@pytest.mark.parametrize(
    ("suffix", "good", "bad", "message"),
    [
        ("json", "{}", "[1]", "must hold keys"),
        ("json", "{}", '{"a": "', "bad.json cannot be read"),
        ("yaml", "a: 1", "a: {{ x }}", "has a template"),
        ("yaml", "a: 1", "a: &a {b: *a}", "contains itself"),
        ("yaml", "dependencies: [a]", "a: 1", "conda's"),
        ("toml", "a = 1", "a = ", "bad.toml cannot be read"),
        ("env", "A=1", "A=1\n\nno value", "line 3: this is not NAME=value"),
        ("ini", "[a]", "[b]", "must be JSON, YAML, TOML or .env"),
    ],
)
def test_files_that_cannot_be_searched_are_named(pair, suffix, good, bad, message):
    with pytest.raises(UsageError, match=message):
        pair(suffix, good, bad)
