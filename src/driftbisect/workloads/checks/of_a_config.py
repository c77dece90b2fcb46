"""Runs the checks that train with a library's config file, on each variant's own file."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from driftbisect.cache.traces import TraceFolders
from driftbisect.environments.environment import Environment
from driftbisect.machine.hardware import Hardware
from driftbisect.model import case_id
from driftbisect.model.result import Result
from driftbisect.model.variant import ConfigFile
from driftbisect.util import paths
from driftbisect.util.errors import UsageError
from driftbisect.workloads.base import Case, Workload
from driftbisect.workloads.checks.client import Checks
from driftbisect.workloads.checks.library_configs import Reader, label_of
from driftbisect.workloads.checks.options import CheckOptions
from driftbisect.workloads.checks.settings import ProjectChecks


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
            reader = Reader(project.folders)
            files = [end.write(Path(folder, str(number))) for number, end in enumerate(ends)]
            self._library = _library_of(files, reader)
            self._set_by_the_file = reader.formats[self._library].sets_labels
            good, bad = (self._checks(end, Path(folder)) for end in ends)
            label = label_of(files[0])
            own = [case for case in bad.cases if label in case_id.labels(case)]
        if not own:
            raise UsageError(f"None of the selected cases trains with {label}.")
        self.timeout = bad.timeout
        fingerprint = paths.digest([bad.cases[case].fingerprint for case in own])
        in_both = {self._general(case) for case in own if case in good.cases}
        self.cases = {
            case if case in good.cases else self._general(case): Case(
                needs=bad.cases[case].needs,
                fingerprint=fingerprint,
                wording=bad.cases[case].wording,
                is_cacheable=bad.cases[case].is_cacheable,
            )
            for case in own
            if case in good.cases or self._general(case) not in in_both
        }

    def _checks(self, config: ConfigFile, folder: Path) -> Checks:
        blamed = self._library, config.write(folder)
        return Checks(self._options, self._project, self.hardware, self._timeout, blamed=blamed)

    def _general(self, case: str) -> str:
        """Return the id without the labels that follow from what the file says."""
        check, *labels = case_id.labels(case)
        return f"{check}[{','.join(one for one in labels if one not in self._set_by_the_file)}]"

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
                matching = [own for own in checks.cases if case in (own, self._general(own))]
                if matching:
                    named[matching[0]] = case
                else:
                    yield _skip(case, "this file has no such case")
            if not named:
                return
            for result in checks.run(environment, list(named), folders, confirms):
                # Another config is meant to compute other values, so only the verdict counts.
                yield result.model_copy(update={"case": named[result.case], "trace": None})


def _library_of(files: Sequence[Path], reader: Reader) -> str:
    suffix = files[0].suffix.lower()
    defaults = (name for name, kind in reader.formats.items() if suffix in kind.default_for)
    if name := reader.library_of(*files) or next(defaults, None):
        return name
    raise UsageError(
        f"The checks read only the files of {' and '.join(reader.formats)}. For any other, give "
        "your job with --run, and have it read the file that $DRIFTBISECT_CONFIG names."
    )


def _skip(case: str, reason: str) -> Result:
    return Result(case=case, outcome="skip", message=reason)
