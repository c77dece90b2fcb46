"""A published version of a package, and the dates at which it is available."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from packaging.version import Version
from pydantic import AwareDatetime, BaseModel

from driftbisect.model.parsing import ReleaseNumber


@dataclass(frozen=True)
class Release:
    package: str
    version: Version
    uploaded: datetime | None = None
    yanked: bool = False
    # Whether it has wheels for particular platforms, and so holds compiled code.
    compiled: bool = False
    # The address of the fallback index that has it, if no ordinary index does.
    fallback: str | None = None

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    @property
    def pin(self) -> str:
        return f"{self.package}=={self.version}"


class ReleaseRecord(BaseModel):
    """A release as JSON files store it, under the name of its package."""

    version: ReleaseNumber
    uploaded: AwareDatetime | None = None
    yanked: bool = False
    compiled: bool = False
    fallback: str | None = None

    @classmethod
    def of(cls, release: Release) -> "ReleaseRecord":
        return cls(
            version=str(release.version),
            uploaded=release.uploaded,
            yanked=release.yanked,
            compiled=release.compiled,
            fallback=release.fallback,
        )

    def release(self, package: str) -> Release:
        version = Version(self.version)
        return Release(package, version, self.uploaded, self.yanked, self.compiled, self.fallback)


def just_after(*releases: Release) -> datetime | None:
    """Return the earliest cutoff date at which all these releases are available.

    Return None, which means no cutoff, if the index gives no upload time for one of them.
    """
    times = [release.uploaded for release in releases]
    return latest(time and time.replace(microsecond=0) + timedelta(seconds=1) for time in times)


def latest(cutoffs: Iterable[datetime | None]) -> datetime | None:
    """Return the latest cutoff date. None means no cutoff, which is later than any date."""
    given = list(cutoffs)
    return None if None in given else max(filter(None, given), default=None)
