"""Cuts the data that training and evaluation go through, so that an epoch takes a few steps."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..guard import stopping
from ..patching import Function, after_import, wrap
from . import settings, sizes
from .reporting import altered

# Where no setting tells how many batches make a step, an epoch has enough for this many.
LIKELY_ACCUMULATION = 8
# A batch of only these can be cut short, wherever its rows were put together.
_PER_TOKEN = {"input_ids", "attention_mask", "labels", "position_ids", "token_type_ids"}
_has_a_trainer = False


class FirstRows:
    """The start of any data set with a length."""

    def __init__(self, dataset: Any, count: int) -> None:
        self._dataset, self._count = dataset, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Any:
        if index >= self._count:
            raise IndexError(index)
        return self._dataset[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)


def install() -> None:
    after_import("transformers.trainer", _cut_trainers)
    after_import("torch.utils.data.dataloader", _cut_loaders)


def _cut(name: str, dataset: Any, count: int) -> Any:
    if isinstance(dataset, dict):
        return type(dataset)(
            {key: _cut(f"{name}, {key}", one, count) for key, one in dataset.items()}
        )
    is_a_stream = isinstance(dataset, importlib.import_module("torch.utils.data").IterableDataset)
    is_of_datasets = type(dataset).__module__.startswith("datasets.")
    if is_a_stream and is_of_datasets:
        altered("data", name, "a stream", f"{count} rows")
        return dataset.take(count)
    if dataset is None or is_a_stream or not hasattr(dataset, "__len__") or len(dataset) <= count:
        return dataset
    altered("data", name, f"{len(dataset)} rows", f"{count} rows")
    return dataset.select(range(count)) if is_of_datasets else FirstRows(dataset, count)


def _cut_trainers(module: Any) -> None:
    def build(usual: Function, trainer: Any, *arguments: Any, **options: Any) -> None:
        global _has_a_trainer
        _has_a_trainer = True
        for given in (*arguments, *options.values()):
            if isinstance(given, module.TrainingArguments):
                settings.cut(vars(given))  # the job may have edited them since they were made
        usual(trainer, *arguments, **options)
        args = trainer.args
        rows = sizes.rows_of_an_epoch(
            args.per_device_train_batch_size, args.gradient_accumulation_steps
        )
        trainer.train_dataset = _cut("training", trainer.train_dataset, rows)
        rows = args.per_device_eval_batch_size * args.world_size + 1
        trainer.eval_dataset = _cut("evaluation", trainer.eval_dataset, rows)

    wrap(module.Trainer, "__init__", build)
    wrap(module.Trainer, "train", _train)


def _train(
    usual: Function, trainer: Any, resume_from_checkpoint: Any = None, *rest: Any, **options: Any
) -> Any:
    """A checkpoint from before the run is that of the large model."""
    checkpoint = resume_from_checkpoint
    if checkpoint is True:
        last = importlib.import_module("transformers.trainer_utils").get_last_checkpoint
        checkpoint = Path(trainer.args.output_dir).is_dir() and last(trainer.args.output_dir)
    if resume_from_checkpoint and not (
        checkpoint and stopping.is_the_runs(Path(checkpoint, "trainer_state.json"))
    ):
        altered("output", "resume_from_checkpoint", Path(str(resume_from_checkpoint)).name, None)
        resume_from_checkpoint = None
    return usual(trainer, resume_from_checkpoint, *rest, **options)


def _cut_loaders(module: Any) -> None:
    wrap(module.DataLoader, "__init__", _build_loader)
    wrap(module._BaseDataLoaderIter, "__next__", _next_batch)


def _build_loader(
    usual: Function, loader: Any, dataset: Any, batch_size: Any = 1, *rest: Any, **options: Any
) -> None:
    """Cut a loader of the job's own training loop. Those that libraries derive from it follow."""
    library = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    sampler = options.get("sampler")
    is_usual = sampler is None or type(sampler).__module__.startswith("torch.")
    is_derived = _has_a_trainer or library in ("accelerate", "datasets", "transformers", "trl")
    if batch_size and not (is_derived or rest[1:] or options.get("batch_sampler") is not None):
        altered("training", "DataLoader's batch_size", batch_size, min(batch_size, sizes.BATCH))
        batch_size = min(batch_size, sizes.BATCH)
        rows = sizes.rows_of_an_epoch(batch_size, settings.accumulation or LIKELY_ACCUMULATION)
        if is_usual and (
            sampler is None or hasattr(sampler, "data_source") or hasattr(sampler, "num_replicas")
        ):
            dataset = _cut("a DataLoader", dataset, rows)
            _resample(sampler, dataset)
    usual(loader, dataset, batch_size, *rest, **options)


def _resample(sampler: Any, dataset: Any) -> None:
    if hasattr(sampler, "data_source"):
        sampler.data_source = dataset
    elif sampler is not None:
        kept = sampler.num_replicas, sampler.rank, sampler.shuffle, sampler.seed, sampler.drop_last
        sampler.__init__(dataset, *kept)


def _next_batch(usual: Function, batches: Any) -> Any:
    """End an epoch whose sampler is the job's own, and so could not be cut."""
    most = (settings.accumulation or LIKELY_ACCUMULATION) * sizes.STEPS_OF_AN_EPOCH
    is_a_stream = isinstance(batches._dataset, sys.modules["torch.utils.data"].IterableDataset)
    if not (_has_a_trainer or is_a_stream) and batches._num_yielded >= most:
        altered("data", "the batches of an epoch", len(batches), most)
        raise StopIteration
    return _short(usual(batches))


def _short(batch: Any) -> Any:
    """Rows that were tokenized beforehand may be too long for a CPU."""
    longest = sizes.LENGTH * sizes.BATCH
    if isinstance(batch, Mapping) and "input_ids" in batch and batch.keys() <= _PER_TOKEN:
        shape = tuple(getattr(batch["input_ids"], "shape", ()))
        if len(shape) == 2 and shape[1] > longest:
            altered("training", "the tokens of a batch's rows", f"over {longest}", longest)
            for name in [name for name in batch if getattr(batch[name], "shape", ()) == shape]:
                batch[name] = batch[name][:, :longest].contiguous()  # type: ignore[index]
    return batch
