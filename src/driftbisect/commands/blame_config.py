"""The steps of `blame` for two config files, which finds the keys or variables that matter."""

from pathlib import Path

from driftbisect.commands import dry_run as forecast
from driftbisect.commands import lifecycle
from driftbisect.config import matrix_file
from driftbisect.config.options import Options
from driftbisect.investigation.axes.config_keys import ConfigAxis
from driftbisect.investigation.bisector import Bisector
from driftbisect.investigation.config_search import ConfigSearch
from driftbisect.investigation.ends import record_costs, require_comparable, to_blame
from driftbisect.investigation.extras import add_extras
from driftbisect.model.report import Report
from driftbisect.packages import revisions
from driftbisect.packages.own_repository import OwnRepository
from driftbisect.probes.calibration import calibrate
from driftbisect.util import paths
from driftbisect.util.errors import Error, UsageError
from driftbisect.util.text import count
from driftbisect.workloads.base import requirements, usual_cases
from driftbisect.workloads.config_pair import ConfigPair


def blame_config(
    names: tuple[str, str], files: tuple[Path, Path], dry_run: bool, options: Options
) -> int:
    pair = ConfigPair.read(*map(_among_its_includes, names, files))
    if not pair.keys:
        raise UsageError(f"{names[0]} and {names[1]} have the same keys and values.")
    matrix = matrix_file.load(options.checks.matrix_file)
    if options.command.run is not None or pair.kind == "env":
        workload = options.workload(matrix)
    elif pair.kind == "toml":
        raise UsageError("No check reads a TOML file, so give your job with --run.")
    else:
        workload = options.checks_of([pair.file([]), pair.file(pair.keys)], matrix)

    with (
        lifecycle.reporting("blame", options.out, dry_run) as recorder,
        lifecycle.answering(recorder.report) as answer,
    ):
        stacks, prober = lifecycle.services(options, workload, recorder)
        # As pins, these also set the date of the other packages.
        pins = () if options.stack.from_path else options.stack.added
        stack = stacks.for_pins(pins, requirements(workload))
        packages = ", ".join([*stack.main_pins.values(), str(workload.hardware)]).replace("==", " ")
        _describe(recorder.report, names, pair, packages)
        if dry_run:
            forecast.of_blame(stacks, prober, {names[0]: stack}, list(pair.keys))
            return 0

        axis = ConfigAxis(pair, names, stacks.variant(stack, pins))
        good, cases = axis.variant(axis.ends[0]), usual_cases(workload)
        bisector = Bisector(axis, prober, calibrate(prober, names[0], good))
        require_comparable(bisector, axis.ends, cases)
        answer.doubts += record_costs(bisector, axis.ends, cases)
        differing = to_blame(bisector, axis.ends, cases)
        if not (differing or answer.doubts):
            raise Error(
                f"Both files give the same results, so no key can be blamed. {_advice(options)}"
            )
        ConfigSearch(axis, bisector, answer).explain(differing)
        add_extras(answer)
    return 0


def _among_its_includes(name: str, file: Path) -> Path:
    """For REV:PATH, return the file in a whole checkout. The copy in `file` has few neighbours."""
    copies = paths.cache() / "repositories"
    if not file.is_relative_to(copies):
        return file
    checkout = OwnRepository().checkout(revisions.resolve(name.partition(":")[0]))
    return checkout.joinpath(*file.relative_to(copies).parts[1:])


def _describe(report: Report, names: tuple[str, str], pair: ConfigPair, stack: str) -> None:
    report.title = " -> ".join(names)
    noun = "variable" if pair.kind == "env" else "key"
    report.setting = f"{count(len(pair.keys), noun)} changed   {stack}"


def _advice(options: Options) -> str:
    if options.command.run is None:
        return "The checks do not see this failure. Give your own job with --run."
    return "Does the job read the file that $DRIFTBISECT_CONFIG names?"
