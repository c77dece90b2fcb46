"""Trace files, discovered cases and saved files, through the harness's own protocol."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import harness
from harness import Trace, trace
from harness.judging import evidence
from harness.runner import trace_file

CHECKS = Path(harness.__file__).parents[1]
RELEASED = Path(__file__).parents[2] / "commands" / "released" / "trace-1.npz"
FOLDERS = {"mine[a]": "saved"}
HEADER = """
import os
from dataclasses import dataclass
from harness import Case, Skip, Trace, trace
from harness.cases import SavedCase
"""


def read(file):
    """Return the header, and each quantity's description and values by its name and rank."""
    with np.load(file, allow_pickle=False) as arrays:
        header = json.loads(arrays["header"].tobytes())
        described = enumerate(header["quantities"])
        return header, {(q["name"], q["rank"]): (q, arrays[str(i)]) for i, q in described}


@pytest.fixture
def stored(tmp_path):
    return lambda kept: read(tmp_path / trace_file.write(tmp_path, "a[b]", "digest", kept))[1]


@pytest.fixture
def ask(tmp_path_factory, tmp_path):
    """Send a request about one check file. `stack` stands for what the stack holds."""

    def ask(source, stack="", **request):
        folder = tmp_path_factory.mktemp("request")
        (folder / "mine.py").write_text(HEADER + source)
        usual = {"settings": {}, "folders": [], "files": [str(folder / "mine.py")]}
        machine = {"device": "cpu", "gpus": [], "jobs": 1, "timeout": 60}
        (folder / "request.json").write_text(json.dumps({**usual, **machine, **request}))
        command = [sys.executable, "-m", "harness", folder / "request.json"]
        env = {**os.environ, "PYTHONPATH": str(CHECKS), "STACK": stack, "TMPDIR": str(folder)}
        done = subprocess.run(command, env=env, capture_output=True, text=True, cwd=tmp_path)
        answers = [json.loads(line) for line in done.stdout.splitlines()]
        if done.returncode:
            return done.stderr
        return {answer["case"]: answer for answer in answers} if "cases" in request else answers[0]

    return ask


def training(error=0.0):
    run = Trace()
    run.origin("weights", {"a": [1.0, 1.0], "b": 5.0})
    for step in (1, 2):
        run.record("weights", {"b": 5.0 + step, "a": [1.0 + step * (1 + error), 1.0]})
    run.record("loss", 0.5)
    return run


def test_a_file_holds_each_ranks_movement_with_what_rounding_explains(stored):
    subjects = [training(), training(), training(error=1.0)]
    subjects[0].record("seconds", 3)
    found = stored(evidence.of_tensors(training(), training(error=0.01), subjects, 1e-5))
    assert list(found) == [("weights", 0), ("weights", 2), ("loss", 0), ("loss", 2)]
    weights, values = found["weights", 2]
    assert (weights["steps"], weights["tensors"]) == (2, [["a", 2], ["b", 1]])
    assert (values.dtype, values.tolist()) == (np.float32, [2, 0, 1, 4, 0, 2])
    assert (weights["limit"], weights["tensor_limit"]) == pytest.approx((0.03 / 2**0.5, 0.03))
    assert found["loss", 0][0]["limit"] == 1e-5


def test_the_released_format_is_still_what_is_written(tmp_path):
    kept = evidence.of_tensors(training(), training(error=0.01), [training()] * 2, 1e-5)
    header, found = read(tmp_path / trace_file.write(tmp_path, "a[b]", "0" * 64, kept))
    released_header, released = read(RELEASED)
    assert header == released_header
    assert all(np.array_equal(found[key][1], released[key][1]) for key in released)


def test_integers_and_values_that_are_not_finite_survive(stored):
    reference = trace.of(ids=[1, 2], logits=[1.0, 2.0, 3.0])
    subject = trace.of(ids=[1, 2**24 + 1], logits=[np.nan, -np.inf, 0.1])
    found = stored(evidence.of_tensors(reference, reference, [subject], 1e-5))
    assert found["ids", 0][1].tolist() == [1, 2**24 + 1]
    np.testing.assert_array_equal(found["logits", 0][1], np.float32([np.nan, -np.inf, 0.1]))


def test_steps_of_other_sizes_are_stored_apart(stored):
    reference, subject = Trace(), Trace()
    reference.origin("rows", [1, 1])
    for rows in ([1, 2], [3, 4, 5]):
        reference.record("rows", rows[:2])
        subject.record("rows", rows)
    found = stored(evidence.of_tensors(reference, reference, [subject], 1e-5))
    assert {name: values.tolist() for (name, _), (_, values) in found.items()} == {
        "rows, step 1": [0, 1],
        "rows, step 2": [3, 4, 5],
    }


def test_a_large_case_is_sampled_at_places_that_depend_only_on_size(tmp_path):
    run = Trace()
    for _ in range(4):
        run.record("weights", {f"layer {n}": np.arange(64 * 128) for n in range(300)})
    kept = evidence.of_tensors(run, run, [run, run], 1e-5)
    file = tmp_path / trace_file.write(tmp_path, "a[b]", "", kept)
    assert file.stat().st_size < 2e6
    samples = read(file)[1]["weights", 1][1].reshape(4 * 300, -1)
    assert (samples == samples[0]).all()
    assert len(set(samples[0] % 128)) > 64


def test_a_training_run_keeps_only_its_loss_with_the_limit_that_seeds_give(stored):
    def run(*losses):
        curve = trace.of(samples_per_second=7)
        for loss in losses:
            curve.record("loss", loss)
        return curve

    found = stored(evidence.of_curve(run(4, 2), [run(4, 3), run(4, 3.1), run(4.05, 3)]))
    ((loss, values),) = found.values()
    assert (loss["name"], values.tolist()) == ("loss", [4, 2])
    assert loss["limit"] == pytest.approx(3 * 0.1 / 5)


TOY = """
@dataclass(frozen=True)
class Toy(Case):
    name: str
    needs = ()

    def plain(self, precision, device):
        return trace.of(value=2 if (self.name, precision) == ("noisy", "fp32") else 1)

    def subject(self, rank, device):
        if self.name == "unfit":
            raise Skip("no such feature")
        return trace.of(value={"wrong": 3, "broken": "text"}.get(self.name, 1))

FULL = [Toy(name) for name in ("right", "wrong", "noisy", "broken", "unfit")]
"""
DISCOVER = """
def discover():
    return [Toy(name) for name in os.environ["STACK"].split()]
"""


def test_only_a_subject_that_ran_to_its_end_leaves_a_trace(ask, tmp_path):
    answers = ask(TOY, cases=list(ask(TOY)), traces="traces")
    files = {name: answer["trace"] for name, answer in answers.items() if answer["trace"]}
    assert sorted(files.values()) == sorted(file.name for file in (tmp_path / "traces").iterdir())
    assert {
        answers[name]["outcome"]: read(tmp_path / "traces" / file)[1]["value", 0][1].tolist()
        for name, file in files.items()
    } == {"pass": [1], "mismatch": [3], "skip": [1]}
    assert ask(TOY, cases=["mine[right]"])["mine[right]"]["trace"] is None


def test_a_stack_adds_cases_and_skips_those_of_another(ask):
    assert not ask(TOY)["mine[right]"]["discovers"]
    listed = ask(TOY + DISCOVER, "new")
    assert listed["mine[right]"]["discovers"]
    assert ask(TOY + DISCOVER, "new right", discover=True).keys() - listed.keys() == {"mine[new]"}
    answers = ask(TOY + DISCOVER, "new", cases=["mine[new]", "mine[old]"])
    assert {name: (answer["outcome"], answer["message"]) for name, answer in answers.items()} == {
        "mine[new]": ("pass", ""),
        "mine[old]": ("skip", "this stack has no old"),
    }


def test_discovery_blames_a_stack_that_cannot_be_imported_and_else_the_check(ask, tmp_path):
    failing = TOY + "def discover():\n    import lib"
    assert "mine.py failed: ModuleNotFoundError" in ask(failing, discover=True)
    (tmp_path / "lib.py").write_text("1 / 0")
    failing = failing.replace("needs = ()", "needs = ('lib',)")
    assert ask(failing, discover=True).keys() == ask(TOY).keys()
    answer = ask(failing, cases=["mine[new]"])["mine[new]"]
    assert (answer["outcome"], answer["signature"]) == ("crash", "ZeroDivisionError on import")


SAVED = """
def inverse(loaded, device):
    return 1 / float(os.environ["STACK"])

@dataclass(frozen=True)
class Number(SavedCase):
    name: str
    needs = ()
    quantities = {"square": lambda loaded, device: loaded[0] ** 2, "inverse": inverse}

    def save(self, folder):
        (folder / "number").write_text(os.environ["STACK"])

    def load(self, folder, device):
        return [float((folder / "number").read_text())]

    def nudge(self, loaded):
        loaded[0] *= 1.0001

FULL = [Number("a")]
"""


@pytest.fixture
def saved_case(ask, tmp_path):
    def run(stack, **request):
        answer = ask(SAVED, stack, cases=["mine[a]"], traces="traces", **request)["mine[a]"]
        if answer["trace"]:
            header, found = read(tmp_path / "traces" / answer["trace"])
            answer["values"] = {name: values[0] for (name, _), (_, values) in found.items()}
            answer["header"] = header
        return answer

    return run


def test_the_newer_stack_loads_what_the_older_saved(ask, saved_case):
    assert ask(SAVED)["mine[a]"]["saves"]
    early = saved_case("4", saved=FOLDERS)
    assert (early["outcome"], early["message"]) == ("skip", "the older stack saved nothing")
    older = saved_case("2", saved=FOLDERS, may_save=True)
    newer = saved_case("4", saved=FOLDERS, may_save=True)
    alone = saved_case("4")
    assert [run["values"]["square"] for run in (older, newer, alone)] == [4, 4, 16]
    assert older["header"]["inputs"] == newer["header"]["inputs"] != alone["header"]["inputs"]
    assert newer["header"]["quantities"][0]["limit"] == pytest.approx(6e-4, rel=1e-3)
    assert saved_case("0", saved=FOLDERS)["outcome"] == "crash"


def test_what_the_older_stack_cannot_do_is_asked_of_no_other(saved_case):
    unsaved = saved_case("text", saved=FOLDERS, may_save=True)
    assert unsaved["outcome"] == "skip"
    assert "could not convert" in unsaved["message"]
    older = saved_case("0", saved=FOLDERS, may_save=True)
    assert older["message"].startswith("without inverse: ZeroDivisionError")
    assert saved_case("2", saved=FOLDERS)["values"] == older["values"] == {"square": 0}


def test_an_api_that_the_newer_stack_dropped_is_a_crash(ask, tmp_path):
    source = SAVED.replace('1 / float(os.environ["STACK"])', '__import__("numpy").NAME')
    request = {"cases": ["mine[a]"], "saved": FOLDERS, "may_save": True}
    assert ask(source.replace("NAME", "pi"), "1", **request)["mine[a]"]["outcome"] == "pass"
    answer = ask(source.replace("NAME", "gone"), "1", **request)["mine[a]"]
    assert (answer["outcome"], answer["signature"]) == ("crash", "API removed")


def test_a_failure_of_the_machine_saves_nothing(ask, tmp_path):
    source = SAVED.replace('1 / float(os.environ["STACK"])', "bytearray(1 << 60)")
    answer = ask(source, "1", cases=["mine[a]"], saved=FOLDERS, may_save=True)["mine[a]"]
    assert "MemoryError" in answer["facts"]["tracebacks"][0]
    assert not [file for file in (tmp_path / "saved").iterdir() if file.is_dir()]


def test_runs_that_share_a_folder_agree_on_one_set_of_files(saved_case):
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda n: saved_case(n, saved=FOLDERS, may_save=True), "1234"))
    assert len({run["values"]["square"] for run in runs}) == 1
