"""Stand-alone scripts of the bundled checks, without a finding."""

import functools

from driftbisect.machine.hardware import Hardware
from driftbisect.probes import script_text
from driftbisect.util import paths
from driftbisect.workloads.checks.client import Checks
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.settings import ProjectChecks
from harness import SavedCase
from harness.runner import catalogue


def one_of_each_class():
    """Return the ids of some cases that need no GPU and only one stack."""
    entries = catalogue.load(sorted(paths.CHECKS.glob("*.py")))
    by_class = {}
    for name, entry in entries.items():
        if not (entry.case.kernels or isinstance(entry.case, SavedCase)):
            by_class.setdefault(type(entry.case), []).append(name)
    return [names[len(names) // 2] for names in by_class.values()]


@functools.cache
def _checks():
    return Checks(CheckOptions(suite="full"), ProjectChecks(), Hardware("cpu", "", ""), None)


def script_of(result):
    return script_text.assemble("", result.case, [], _checks().script(result))
