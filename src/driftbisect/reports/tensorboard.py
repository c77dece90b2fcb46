"""Writes the report's metrics and training curves as TensorBoard logs."""

import math
import re
from pathlib import Path

from driftbisect.model.report import Report
from driftbisect.reports.tables import Curve


def write(report: Report, folder: Path) -> None:
    found = runs(report)
    if not found:
        return
    from tensorboardX import SummaryWriter  # slow to import, and most runs have no curves

    for place, curves in found.items():
        with SummaryWriter(str(folder / place)) as writer:
            for name, curve in curves.items():
                for step, value in curve.items():
                    writer.add_scalar(name, math.nan if value is None else value, step)


def runs(report: Report) -> dict[Path, dict[str, Curve]]:
    """Return each run's curves, by its folder. A baseline that cases share appears once."""
    found = {}
    for probe in report.probes:
        for result in probe.results:
            if result.metrics.series:
                curves = {metric: result.metrics.curve(metric) for metric in result.metrics.series}
                found[_folder(probe.label, result.case)] = curves
            for run in result.check.training:
                name = result.case if run is result.check.training[0] else run.name
                found[_folder(probe.label, name)] = {
                    "loss": dict(enumerate(run.loss, start=1)),
                    "samples_per_second": {1: run.samples_per_second},
                    "peak_memory": {1: run.peak_memory},
                }
    return found


def _folder(stack: str, run: str) -> Path:
    return Path(*(re.sub(r"\W+", "-", part).strip("-")[:150] for part in (stack, run)))
