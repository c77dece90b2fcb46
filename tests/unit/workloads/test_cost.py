"""From the records of made-up runs to what is compared."""

import json

import pytest

from driftbisect.model.cost import GPU_ALLOCATED, MEMORY, TIME
from driftbisect.workloads.command.cost import growth, usage
from driftbisect.workloads.command.cost.measures import Measure
from driftbisect.workloads.command.cost.profile import Function, Profile

MB = 1e6


def look(event, time, held=0, process=1, most=0, **more):
    sizes = {"held": held * MB, "files": 0, "most": max(most, held) * MB}
    return {"event": event, "process": process, "time": time, **sizes, **more}


@pytest.fixture
def read(tmp_path):
    def read(*records, was_stopped=False):
        (tmp_path / "usage").write_text("".join(f"{json.dumps(record)}\n" for record in records))
        return usage.read(tmp_path / "usage", was_stopped)

    return read


@pytest.fixture
def run(read):
    """A run with these seconds for its steps after the warm-up, and these megabytes."""

    def run(seconds, held=lambda step: 100, was_stopped=True):
        ends = [sum([9, 9, *seconds][: step + 1]) for step in range(len(seconds) + 2)]
        steps = [look("step", end, held(step)) for step, end in enumerate(ends)]
        return read(look("start", 0), *steps, was_stopped=was_stopped)

    return run


def described(case, old, new):
    return Measure(case, ([old] * 3, [new] * 3)).described(["old", "new"], "same", 0.1)


def test_imports_and_compilation_are_apart_from_the_work(read):
    found = read(
        *(look("start", 0, 10), look("imports", 1, 10), look("work", 5, 610, most=900)),
        *(look("compilation", 6, 650, most=900), look("work", 8, 700, most=900)),
        look("end", 9, 700, most=900),
    )
    assert (found.work, found.apart) == (3, {"imports": 4, "compilation": 2})
    assert found.peak[MEMORY] == 40 * MB


def test_ranks_that_import_side_by_side_count_once(read):
    ranks = [
        look(event, time + rank / 2, process=rank)
        for rank in (1, 2)
        for event, time in [("start", 0), ("imports", 0), ("work", 4), ("end", 6)]
    ]
    assert read(*ranks).work == 2


@pytest.mark.parametrize(("cpu", "work"), [(9, 10), (0.1, 4)], ids=["works", "waits"])
def test_a_childs_imports_are_apart_only_while_its_parent_waits(read, cpu, work):
    child = [look(event, at, process=2) for event, at in [("start", 1), ("imports", 1), ("end", 7)]]
    assert read(look("start", 0, cpu=0), *child, look("end", 10, cpu=cpu)).work == work


def test_growth_is_charged_to_the_changed_function_around_it(tmp_path):
    profiles = []
    for side, calls in enumerate([1, 9]):
        (tmp_path / str(side)).mkdir()
        (tmp_path / str(side) / "lib.py").write_text(
            f"def hook(): count({calls})\ndef count(): ..."
        )
        names = ["view", "count", "hook", "Tensor.backward"]
        stack = tuple(Function("lib.py", name) for name in names)
        profiles.append(Profile({TIME: {stack: calls, stack[3:]: 5}}, [tmp_path / str(side)]))
    (found,) = growth.functions(TIME, profiles)
    assert (found.name, found.after, found.mostly_in) == ("hook", 9, ["count", "view"])
    assert [phase.name for phase in growth.phases(TIME, profiles)] == ["the backward pass"]


def test_one_rank_stands_for_all_and_a_later_program_adds_its_steps(read):
    starts = {1: 0, 2: 0.01, 3: 100}
    steps = [look("step", at + n, process=p) for p, at in starts.items() for n in range(5)]
    assert [step.process for step in read(*steps).steps] == [1, 1, 1, 3, 3, 3]


def test_a_compilation_in_a_late_step_is_not_its_time(read):
    steps = [look("step", time) for time in (1, 2, 3, 14)]
    found = read(*steps, look("compilation", 3.5), look("work", 13.5))
    assert [step.seconds for step in found.steps] == [1, 1]


def test_a_gpus_own_times_and_peaks_count(read):
    gpu = {"seconds": 7, "gpu": 1, "gpu_allocated": 5, "gpu_reserved": 8}
    found = read(look("start", 0), *(look("step", time, **gpu) for time in (1, 2, 3)))
    assert (found.steps[0].seconds, found.peak[GPU_ALLOCATED]) == (7, 5)


def test_only_the_steps_that_all_runs_have_are_compared(run):
    cost = described(TIME, run([1] * 10 + [50] * 10), run([2] * 10))
    assert (cost.measure, cost.ratio, cost.steps) == ("time for each step", 2, list(range(3, 13)))


def test_a_cost_that_comes_every_few_steps_counts(run):
    assert described(TIME, run([1] * 10), run([1, 1, 1, 1, 6] * 2)).ratio == 2


def test_a_small_leak_in_a_job_that_was_stopped_is_followed_on(run):
    cost = described(MEMORY, run([1] * 12, lambda _: 1000), run([1] * 12, lambda n: 1000 + n))
    assert (cost.measure, cost.after.leak, cost.before.leak) == ("memory by step 1000", MB, 0)
    assert cost.ratio == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    "held",
    [lambda n: 1000 + 20 * (n > 6), lambda n: 1030 - 30 / (n + 1), lambda n: 1000 + 20 * (n % 3)],
    ids=["a jump", "a cache that fills", "up and down"],
)
def test_other_growth_is_no_leak(run, held):
    cost = described(MEMORY, run([1] * 12, lambda _: 1000), run([1] * 12, held))
    assert (cost.measure, cost.after.leak) == ("peak memory", 0)
