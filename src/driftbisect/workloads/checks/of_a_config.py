"""Runs the checks that train with a DeepSpeed or accelerate file, on each variant's own file."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import Environment
from driftbisect.machine.hardware import Hardware
from driftbisect.model import case_id
from driftbisect.model.result import Result
from driftbisect.model.variant import ConfigFile
from driftbisect.util import paths
from driftbisect.util.errors import UsageError
from driftbisect.workloads.base import Workload
from driftbisect.workloads.checks.client import Checks
from driftbisect.workloads.checks.library_configs import by_label
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.settings import ProjectChecks

# The labels of a case id that follow from what the file says.
_SET_BY_THE_FILE = re.compile(r",(fp32|fp16|bf16|recipe|stage\d)(?=[,\]])")


class ChecksOfAConfig(Workload):
    """A case that only one of the two files has, as in bf16, goes by its id without the dtype."""

    def __init__(
        self,
        ends: Sequence[ConfigFile],
        options: CheckOptions,
        project: ProjectChecks,
        hardware: Hardware,
        timeout: float | None,
    ) -> None:
        self.hardware, self._options, self._project, self._timeout = (
            hardware,
            options,
            project,
            timeout,
        )
        with tempfile.TemporaryDirectory() as folder:
            good, bad = (self._checks(end, Path(folder)) for end in ends)
            (label,) = by_label([Path(ends[0].name)])
            own = [case for case in bad.needs if label in case_id.labels(case)]
            self._fingerprint = paths.digest([bad.fingerprint(case) for case in own])
        if not own:
            raise UsageError(f"None of the selected cases trains with {label}.")
        self.timeout = bad.timeout
        self._is_cacheable = all(map(bad.is_cacheable, own))
        in_both = {_general(case) for case in own if case in good.needs}
        self.needs = {
            case if case in good.needs else _general(case): bad.needs[case]
            for case in own
            if case in good.needs or _general(case) not in in_both
        }

    def _checks(self, config: ConfigFile, folder: Path) -> Checks:
        file = (config.write(folder),)
        if config.name.lower().endswith("json"):
            options = replace(self._options, ds_configs=file)
        else:
            options = replace(self._options, accelerate_configs=file)
        return Checks(options, self._project, self.hardware, self._timeout)

    def fingerprint(self, case: str) -> str:
        return self._fingerprint

    def is_cacheable(self, case: str) -> bool:
        return self._is_cacheable

    def file(self, case: str) -> str | None:
        return None

    def flags(self, case: str) -> list[str]:
        return []

    def run(
        self,
        environment: Environment,
        cases: Sequence[str],
        folders: TraceFolders,
        confirms: bool = False,
    ) -> Iterator[Result]:
        assert environment.variant.config
        with tempfile.TemporaryDirectory() as folder:
            try:
                checks = self._checks(environment.variant.config, Path(folder))
            except UsageError as error:
                yield from (_skip(case, str(error)) for case in cases)
                return
            named = {}
            for case in cases:
                matching = [own for own in checks.needs if case in (own, _general(own))]
                if matching:
                    named[matching[0]] = case
                else:
                    yield _skip(case, "this file has no such case")
            if not named:
                return
            for result in checks.run(environment, list(named), folders, confirms):
                # Another config is meant to compute other values, so only the verdict counts.
                yield result.model_copy(update={"case": named[result.case], "trace": None})


def _general(case: str) -> str:
    return _SET_BY_THE_FILE.sub("", case)


def _skip(case: str, reason: str) -> Result:
    return Result(case=case, outcome="skip", message=reason)
