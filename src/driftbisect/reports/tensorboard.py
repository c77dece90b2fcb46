"""Every curve of a run, as TensorBoard logs under one folder."""

import math
import re
from pathlib import Path

from driftbisect.model.report import Report, Series


def write(report: Report, folder: Path) -> None:
    runs = _runs(report)
    if not runs:
        return
    from tensorboardX import SummaryWriter  # slower to import than a stored answer is to give

    for parts, series in runs.items():
        place = folder.joinpath(*(re.sub(r"\W+", "-", part).strip("-")[:150] for part in parts))
        with SummaryWriter(str(place)) as writer:
            for name, values in series.items():
                for step, value in enumerate(values, start=1):
                    writer.add_scalar(name, math.nan if value is None else value, step)


def _runs(report: Report) -> dict[tuple[str, str], Series]:
    """By stack and name. Cases share their baselines."""
    runs = {}
    for probe in report.probes:
        for result in probe.results:
            if result.series:
                runs[probe.label, result.case] = result.series
            for number, run in enumerate(result.training):
                runs[probe.label, run.name if number else result.case] = {
                    "loss": run.loss,
                    "samples_per_second": [run.samples_per_second],
                    "peak_memory": [run.peak_memory],
                }
    return runs
