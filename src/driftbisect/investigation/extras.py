"""Adds to confirmed findings what takes further runs: their code, and a stand-alone script."""

from driftbisect.investigation.findings import Answer
from driftbisect.investigation.naming_code import name_code
from driftbisect.probes.scripts import add_script


def add_extras(answer: Answer) -> None:
    for found in answer.found:
        name_code(found)
        add_script(found.bisector.prober, found.finding, found.pair)
