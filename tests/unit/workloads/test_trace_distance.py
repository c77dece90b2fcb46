import math

import numpy
import pytest

from driftbisect.cache.traces import Quantity, Trace
from driftbisect.workloads.checks.trace_distance import distance


def trace(inputs="same", limit=1e-3, **tensors):
    """Each tensor is a list of steps."""
    arrays = [numpy.array(steps, float) for steps in tensors.values()]
    quantity = Quantity(
        name="weights",
        rank=0,
        limit=limit,
        tensor_limit=limit,
        steps=len(arrays[0]),
        tensors=[(name, array.shape[1]) for name, array in zip(tensors, arrays, strict=True)],
    )
    return Trace(inputs, [(quantity, numpy.hstack(arrays))])


def test_rounding_is_no_move():
    found = distance(trace(w=[[3, 4]]), trace(w=[[3, 4.005]]))
    assert (found.size, found.limit) == (pytest.approx(0.001, rel=0.01), 0.002)


def test_a_move_is_measured_against_the_larger_run_and_names_its_first_step():
    found = distance(trace(w=[[3, 4], [3, 4]]), trace(w=[[3, 4], [6, 8]]))
    assert (found.size, found.message) == (0.5, "weights moved from step 2")


def test_the_main_quantity_is_named_first_even_if_another_moved_further():
    def of(**values):
        ((quantity, _),) = trace(w=[[0]]).quantities
        named = {name: quantity.model_copy(update={"name": name}) for name in values}
        return Trace("same", [(named[name], numpy.array([[values[name]]])) for name in values])

    old = of(logits=3.0, loss=1.0, decoding=1.0)
    found = distance(old, of(logits=4.0, loss=1.0, decoding=2.0))
    assert (found.size, found.message) == (0.5, "logits moved, along with decoding")
    assert distance(old, of(logits=3.0, loss=1.0, decoding=2.0)).message == "decoding moved"


def test_a_small_tensor_is_not_drowned_by_a_large_one():
    found = distance(trace(large=[[1000]], small=[[1]]), trace(large=[[1000]], small=[[2]]))
    assert (found.ratio > 1, found.message) == (True, "small in weights moved")


def test_a_renamed_tensor_is_no_move():
    assert distance(trace(a=[[1]], b=[[2]]), trace(x=[[2]], y=[[1]])).size == 0


def test_runs_from_other_weights_cannot_be_compared():
    assert distance(trace(w=[[1]]), trace("other", w=[[2]])) is None


@pytest.mark.parametrize("steps", [[[1, math.nan]], [[1, 2, 3]], [[1, 2], [1, 2]]])
def test_another_shape_or_a_nan_is_infinitely_far(steps):
    assert distance(trace(w=[[1, 2]]), trace(w=steps)).ratio == math.inf


def test_the_same_nan_in_both_runs_is_no_move():
    assert distance(trace(w=[[1, math.nan]]), trace(w=[[1, math.nan]])).size == 0


def test_token_ids_have_no_rounding():
    assert distance(trace(limit=0, ids=[[50000]]), trace(limit=0, ids=[[50000]])).ratio == 0
    assert distance(trace(limit=0, ids=[[50000]]), trace(limit=0, ids=[[50001]])).ratio > 1
