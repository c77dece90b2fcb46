"""Replicas stay equal, and the ranks whose gradients are combined get different data."""

from collections import defaultdict
from collections.abc import Iterator

from driftbisect.workloads.command.tracing.rules.training import (
    Broken,
    DoesNotApply,
    Training,
    apart,
)

# Replicas do the same sums. Only putting shards together rounds, in float32.
LIMIT = 1e-4


def replicas_stay_equal(training: Training) -> Iterator[Broken]:
    names = [name for name in _on_several_ranks(training) if len(training.initial_copies(name)) > 1]
    if not names:
        raise DoesNotApply("every weight is sharded, and has no replica")
    for name in names:
        if apart(training.initial_copies(name)) > LIMIT:
            yield Broken(1, f"the replicas of {name} start from different values")
        for step in training.steps:
            if (moves := training.copies("update", step, name)) and apart(moves) > LIMIT:
                yield Broken(step, f"the replicas of {name} move {apart(moves):.0%} apart")


def get_different_data(training: Training) -> Iterator[Broken]:
    _on_several_ranks(training)
    batches = defaultdict(list)
    for key, record in training.records("input"):
        if key.step in training.steps:
            batches[key.rank].append((record.values, record.checksum))
    if not batches:
        raise DoesNotApply("the model is given no tensor")
    first_with: dict[tuple[object, ...], int] = {}
    for rank, own in sorted(batches.items()):
        if (first := first_with.setdefault(tuple(own), rank)) != rank:
            yield Broken(1, f"ranks {first} and {rank} get the same data in every traced step")


def _on_several_ranks(training: Training) -> list[str]:
    names = training.replicated
    if len(training.processes) == 1:
        raise DoesNotApply("there is one rank")
    return names
