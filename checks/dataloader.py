"""A data loader that accelerate prepared yields the rows that PyTorch's own would."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from harness import Case, Reads, Skip, Title, Trace, grid, pairs, settings, trace
from harness.libraries.accelerate.adapters import make_accelerator
from harness.settings import RANKS
from harness.stack import datasets, np, torch

TITLE = Title(
    "a data loader that accelerate prepared",
    quantities={"rows_seen": "rows", "resuming": "rows after resuming"},
)

BATCH, EPOCHS = 4, 2
# A case that resumes starts its last epoch after this many batches.
SKIPPED = 2
BATCHES = {"split": {"split_batches": True}, "dispatch": {"dispatch_batches": True}}
# Loader settings that change no row where every batch is complete.
OPTIONS: dict[str, dict[str, Any]] = {
    "no_padding": {"even_batches": False},
    "non_blocking": {"non_blocking": True},
    "own_seed": {"data_seed": 7},
}


@dataclass(frozen=True)
class Dataloader(Case):
    # In order: "ordered" (a list), "iterable" or "stream" (from datasets). Shuffled: "shuffled" (by
    # the global seed), "generator" (by the loader's own) or "seedable" (by accelerate's sampler).
    source: str
    ranks: int
    uneven: bool = False  # whether the last batch is incomplete
    drop_last: bool = False
    batches: str = ""  # one of BATCHES
    workers: int = 0
    resume: bool = False
    option: str = ""  # one of OPTIONS
    stateful: bool = False  # whether it resumes from the loader's own state, and skips nothing

    reads = Reads()

    @property
    def needs(self) -> tuple[str, ...]:
        optional = {"datasets": self.source == "stream", "torchdata": self.stateful}
        return ("torch", "accelerate", *filter(optional.get, optional))

    @property
    def size(self) -> int:
        in_full_batches = 5 * BATCH * self.ranks
        return in_full_batches + 3 if self.uneven else in_full_batches

    @property
    def options(self) -> dict[str, Any]:
        """The loader settings that accelerate is given."""
        options = {**OPTIONS.get(self.option, {}), **BATCHES.get(self.batches, {})}
        if self.source == "seedable":
            options["use_seedable_sampler"] = True
        if self.stateful:
            options["use_stateful_dataloader"] = True
        return options

    def loader(self, batch: int, rank: int) -> Any:
        """Return a plain loader. Each rank seeds torch differently, as scripts do for dropout."""
        torch.manual_seed(settings.SEED + 1 + rank)
        rows: Any = [{"row": number} for number in range(self.size)]
        options = {"shuffle": self.source in ("shuffled", "generator", "seedable")}
        if self.source == "generator":
            options["generator"] = torch.Generator().manual_seed(settings.SEED + 1)
        elif self.source == "iterable":
            rows = as_iterable(rows)
        elif self.source == "stream":
            rows = datasets.Dataset.from_list(rows).to_iterable_dataset(num_shards=2 * self.ranks)
        return torch.utils.data.DataLoader(
            rows, batch, drop_last=self.drop_last, num_workers=self.workers, **options
        )

    def plain(self, precision: str, device: str) -> Trace:
        loader = self.loader(BATCH * self.ranks, rank=0)
        epochs = []
        for _ in range(EPOCHS):
            epochs.append([row for batch in loader for row in batch["row"].tolist()])
        return self.promises(epochs, self.after_skipped_batches(epochs[-1]))

    def after_skipped_batches(self, rows: list[int]) -> list[int]:
        return rows[SKIPPED * BATCH * self.ranks :]

    def subject(self, rank: int, device: str) -> Trace:
        accelerator = make_accelerator(**self.options)
        if accelerator.num_processes != self.ranks:
            raise Skip(f"accelerate sees {accelerator.num_processes} of the {self.ranks} ranks")

        def prepared() -> Any:
            batch = BATCH * self.ranks if self.batches == "split" else BATCH
            # The seedable sampler takes its seed from torch's, which all ranks must then share.
            seeded_as_rank = 0 if self.source == "seedable" else rank
            return accelerator.prepare(self.loader(batch, seeded_as_rank))

        state: dict[str, Any] = {}

        def rows(loader: Any) -> Iterator[int]:
            for number, batch in enumerate(loader, start=1):
                if self.stateful and number == SKIPPED:
                    state.update(copy.deepcopy(loader.state_dict()))
                yield from accelerator.gather_for_metrics(batch["row"]).tolist()

        loader = prepared()
        epochs = [list(rows(loader)) for _ in range(EPOCHS)]
        if not self.resume:
            return self.promises(epochs, [])
        again = prepared()
        again.set_epoch(EPOCHS - 1)
        if self.stateful:
            again.load_state_dict(state)
        else:
            again = accelerator.skip_first_batches(again, SKIPPED)
        return self.promises(epochs, list(rows(again)))

    def promises(self, epochs: list[list[int]], resumed: list[int]) -> Trace:
        """Record only what PyTorch guarantees for this kind of loader.

        `epochs` has the rows of each epoch, and `resumed` those that followed the skipped batches.
        """
        # Sorted, since chance decides which rows an incomplete last batch drops.
        counts = [np.sort(np.bincount(rows, minlength=self.size)) for rows in epochs]
        recorded = trace.of(rows_seen=counts)
        if self.source == "stream":
            epochs = epochs[
                :1
            ]  # told of a new epoch, even an unshuffled stream may move its shards
        else:
            recorded.record("new_order_each_epoch", epochs[0] != epochs[1])
        # A dispatching loader shuffles by the generator too, but in another order, because it
        # draws one random number fewer.
        seeded = self.source == "generator" and self.batches != "dispatch"
        fixed = seeded or self.source in ("ordered", "iterable")
        alone = self.ranks == 1 and self.source != "seedable" and self.batches != "dispatch"
        if fixed or alone:
            recorded.record("order", [row for rows in epochs for row in rows])
        if self.resume:
            recorded.record("resuming", resumed == self.after_skipped_batches(epochs[-1]))
        return recorded


@dataclass(frozen=True)
class Reseeded(Dataloader):
    """Another seed gives another order."""

    reseeded: bool = False  # tells its id from that of a `Dataloader`

    reads = Reads()

    def plain(self, precision: str, device: str) -> Trace:
        return trace.of(new_order_for_another_seed=True)

    def subject(self, rank: int, device: str) -> Trace:
        accelerator, orders = make_accelerator(**self.options), []
        for seeded_as_rank in (0, 1):
            loader = accelerator.prepare(self.loader(BATCH, seeded_as_rank))
            orders.append([batch["row"].tolist() for batch in loader])
        return trace.of(new_order_for_another_seed=orders[0] != orders[1])


def as_iterable(rows: list[Any]) -> Any:
    class Rows(torch.utils.data.IterableDataset):  # type: ignore[misc]
        def __iter__(self) -> Iterator[Any]:
            return iter(rows)

    return Rows()


def possible(case: Dataloader) -> bool:
    """Return whether the case's rows can be compared with those of one plain loader."""
    if case.source == "iterable":
        return not case.workers  # each worker would repeat the whole iterable
    if case.source == "stream":
        # With an uneven size, each rank would drop the end of its own shards.
        return not case.workers and not case.uneven
    return True


SOURCES = ["ordered", "iterable", "stream", "shuffled", "generator", "seedable"]
RESUMED = {"source": ["ordered", "iterable", "seedable"], "ranks": [1, RANKS], "resume": [True]}
RESUMING = grid(Dataloader, **RESUMED, stateful=[False, True])
RESEEDED = grid(Reseeded, source=["shuffled", "seedable"], ranks=[1, RANKS], reseeded=[True])
FULL = [
    *grid(Dataloader, source=SOURCES, ranks=[1, RANKS]),
    Dataloader("stream", RANKS, workers=2),
    *pairs(
        Dataloader,
        possible,
        source=SOURCES,
        ranks=[RANKS],
        uneven=[False, True],
        drop_last=[False, True],
        batches=["", "split", "dispatch"],
        workers=[0, 2],
    ),
    *RESUMING,
    *RESEEDED,
    *grid(Dataloader, source=["ordered", "seedable"], ranks=[RANKS], option=OPTIONS),
]
QUICK = [Dataloader("shuffled", 1), Dataloader("shuffled", RANKS)]
ON_CHANGE = {
    "accelerate/data_loader.py": [
        *grid(Dataloader, source=SOURCES, ranks=[RANKS]),
        *RESUMING,
        *RESEEDED,
    ],
    "torchdata/*": [case for case in RESUMING if case.stateful],
}
