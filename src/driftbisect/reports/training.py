"""Whole training runs beside their baseline. Only the loss curve has a verdict."""

from collections.abc import Callable, Iterable

from rich.filesize import decimal

from driftbisect.model.report import Result

HEADER = ["case", "outcome", "final loss", "samples a second", "peak memory"]
LEGEND = "In brackets: against DDP in the same dtype, with the same seed."


def rows(results: Iterable[Result]) -> list[list[str]]:
    return [_row(result) for result in results if result.training]


def _row(result: Result) -> list[str]:
    run, baseline = result.training[:2]
    return [
        result.case,
        result.outcome,
        _beside(run.final_loss, baseline.final_loss, "{:.4g}".format),
        _beside(run.samples_per_second, baseline.samples_per_second, "{:.4g}".format),
        _beside(run.peak_memory, baseline.peak_memory, lambda size: decimal(int(size))),
    ]


def _beside(value: float | None, baseline: float | None, spell: Callable[[float], str]) -> str:
    if value is None:
        return "not finite"
    return spell(value) + (f" ({value / baseline:.2f}x)" if baseline else "")
