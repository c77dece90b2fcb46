"""Writes the report's metrics and training curves as TensorBoard logs."""

import math
import re
from pathlib import Path

from driftbisect.model.report import Report
from driftbisect.reports.tables import Curve


def write(report: Report, folder: Path) -> None:
    runs = _runs(report)
    if not runs:
        return
    from tensorboardX import SummaryWriter  # slow to import, and most runs have no curves

    for parts, curves in runs.items():
        place = folder.joinpath(*(re.sub(r"\W+", "-", part).strip("-")[:150] for part in parts))
        with SummaryWriter(str(place)) as writer:
            for name, curve in curves.items():
                for step, value in curve.items():
                    writer.add_scalar(name, math.nan if value is None else value, step)


def _runs(report: Report) -> dict[tuple[str, str], dict[str, Curve]]:
    """Return each run's curves, by stack and run. A baseline that cases share appears once."""
    runs = {}
    for probe in report.probes:
        for result in probe.results:
            if result.metrics.series:
                curves = {metric: result.metrics.curve(metric) for metric in result.metrics.series}
                runs[probe.label, result.case] = curves
            for run in result.check.training:
                name = result.case if run is result.check.training[0] else run.name
                runs[probe.label, name] = {
                    "loss": dict(enumerate(run.loss, start=1)),
                    "samples_per_second": {1: run.samples_per_second},
                    "peak_memory": {1: run.peak_memory},
                }
    return runs
