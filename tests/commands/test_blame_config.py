"""From two config files to the keys that matter, with real uv on a tiny index."""

import json

import pytest
import yaml

BYSTANDERS = {f"key{number}": number for number in range(10)}
READ = "import json, os\nconfig = json.load(open(os.environ['DRIFTBISECT_CONFIG']))\n"
GOOD = {"zero": {"stage": 1}, "batch": 8}


@pytest.fixture
def blame(tool):
    def run(bad, test, good=GOOD, *options):
        tool.write("good.json", json.dumps(good))
        tool.write("bad.json", json.dumps({**BYSTANDERS, **good, **bad}))
        tool.write("job.py", READ + test)
        return tool("blame", "good.json", "bad.json", "--run", "python job.py", *options)

    return run


def causes(run):
    return [(cause["axis"], cause["name"]) for cause in run.report["causes"]]


def test_one_of_twelve_keys_is_named_in_twelve_probes(blame, tool):
    bad = {"zero": {"stage": 2, "offload": {"device": "cpu"}}}
    run = blame(bad, "exit('offload' in config['zero'])")
    assert (run.code, causes(run)) == (0, [("key", "zero.offload.device")])
    assert 'BROKEN by the key zero.offload.device   not set -> "cpu"' in run.stdout
    assert len(run.report["probes"]) <= 12
    assert json.loads((tool.folder / "good.json").read_text()) == GOOD
    assert all(
        "zero.offload.device" in (run.out / f"report.{kind}").read_text() for kind in ("md", "html")
    )


def test_two_keys_that_must_change_together_are_both_named(blame):
    run = blame({"zero": {"stage": 2}}, "exit(config['zero']['stage'] == 2 and 'key3' in config)")
    assert {c["name"]: c["together_with"] for c in run.report["causes"]} == {
        "zero.stage": ["key3"],
        "key3": ["zero.stage"],
    }


def test_a_mix_that_the_library_refuses_is_not_bad(blame, index):
    check = "def validate(config):\n    assert ('key0' in config) == ('key9' in config)"
    index.add("lib", "1.0", files={"lib.py": check})
    test = "import lib\nlib.validate(config)\nassert config['batch'] == 8"
    assert causes(blame({"batch": 4}, test, GOOD, "--with", "lib")) == [("key", "batch")]


def test_yaml_with_shared_sections_and_a_byte_order_mark(tool):
    tool.write("good.yaml", "\ufeffa: &same {rate: 1e-4, on: no}\r\nb: *same\r\n")
    tool.write("bad.yml", yaml.safe_dump({"a": {"rate": "1e-4"}, "b": {"rate": "1e-3"}}))
    line = (
        """python -c "import os; exit('1e-3' in open(os.environ['DRIFTBISECT_CONFIG']).read())" """
    )
    assert causes(tool("blame", "good.yaml", "bad.yml", "--run", line)) == [("key", "b.rate")]


def test_a_variable_is_named_and_a_secret_is_not_shown(tool):
    tool.write("good.env", "# mine\nexport NCCL_ALGO=Ring\nAPI_TOKEN='first-secret-value'\n")
    tool.write("bad.env", 'NCCL_ALGO="Tree"\nNCCL_DEBUG=INFO\nAPI_TOKEN=other-secret-value\n')
    test = "import os; print(os.environ['API_TOKEN']); exit(os.environ['NCCL_ALGO'] == 'Tree')"
    run = tool("blame", "good.env", "bad.env", "--run", f'python -c "{test}"')
    assert causes(run) == [("variable", "NCCL_ALGO")]
    assert not any("secret-value" in f.read_text() for f in run.out.rglob("*") if f.is_file())


def test_a_command_that_ignores_the_file_is_never_told_that_nothing_changed(blame):
    run = blame({}, "")
    assert (run.code, "$DRIFTBISECT_CONFIG" in run.stderr) == (3, True)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": '{"a": 1, "b": 2}', "b.json": '{"b":2,\n"a":1}'}, "the same keys and values"),
        ({"a.json": "{}", "b.yaml": "a: 1"}, "not config files of one kind"),
        ({"a.yaml": "a: 1", "b.yaml": "a: 2"}, "give your job with --run"),
    ],
)
def test_files_that_cannot_be_searched_are_named(tool, files, message):
    for name, text in files.items():
        tool.write(name, text)
    run = tool("blame", *files)
    assert (run.code, message in run.stderr) == (2, True)
