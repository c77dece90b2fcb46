"""A folder of wheels that stands in for the index on a machine with no network.

Its manifest lists every release that the index had, so that a search knows which ones it lacks,
and when each wheel was uploaded, so that a stack of a date is the same as with a network.
"""

from collections import defaultdict
from datetime import datetime
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from driftbisect.model.release import Release, ReleaseRecord
from driftbisect.packages.locations import Locations
from driftbisect.util.errors import UsageError
from driftbisect.util.files import write_atomically
from driftbisect.util.validation import first_problem

FORMAT = 1
MANIFEST = "wheelhouse.json"


class Manifest(BaseModel):
    format: int = Field(le=FORMAT)
    # The identity of the index that it was filled from.
    index: str
    releases: dict[str, list[ReleaseRecord]] = {}
    uploaded: dict[str, AwareDatetime] = {}


class Wheelhouse:
    name = "wheelhouse"

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder.resolve()
        self.manifest = manifest
        self.identity = manifest.index

    @classmethod
    def open(cls, folder: Path) -> "Wheelhouse":
        file = folder / MANIFEST
        if not file.is_file():
            raise UsageError(f"{folder} has no {MANIFEST}. Fill it with `driftbisect prefetch`.")
        try:
            return cls(folder, Manifest.model_validate_json(file.read_text("utf-8-sig", "replace")))
        except ValidationError as error:
            raise UsageError(
                f"{file} is damaged, or from a newer driftbisect: {first_problem(error)}"
            ) from None

    @classmethod
    def to_fill(cls, folder: Path, places: Locations) -> "Wheelhouse":
        """Open or create the wheelhouse that is to get wheels from these places."""
        folder.mkdir(parents=True, exist_ok=True)
        manifest = Manifest(format=FORMAT, index=places.identity)
        if (folder / MANIFEST).exists():
            manifest = cls.open(folder).manifest
        # The first release recorded only the indexes and links that are searched for every package.
        if manifest.index == Locations(tuple(places.searched), links=places.links).identity:
            manifest.index = places.identity
        if manifest.index != places.identity:
            raise UsageError(f"{folder} was filled from another index. Use a new folder.")
        return cls(folder, manifest)

    def save(self) -> None:
        """Write the manifest, through a link if it is one. Refuse to replace any other file."""
        file = (self.folder / MANIFEST).resolve()
        if file.exists():
            Wheelhouse.open(self.folder)
        write_atomically(file, self.manifest.model_dump_json(exclude_defaults=True))

    def releases(self, package: str, current: bool = False) -> list[Release]:
        return [record.release(package) for record in self.manifest.releases.get(package, [])]

    def wheels(self) -> dict[tuple[str, Version], list[str]]:
        """Return the names of the wheels in the folder, by package and version."""
        found = defaultdict(list)
        for file in sorted(self.folder.glob("[!.]*.whl")):
            try:
                name, version, _, _ = parse_wheel_filename(file.name)
            except InvalidWheelFilename:
                raise UsageError(f"{file} is not named like a wheel. Remove it.") from None
            found[str(name), version].append(file.name)
        return dict(found)

    def later_than(self, as_of: datetime) -> list[tuple[str, Version]]:
        """List the releases from that date or later, since uv applies no date to a folder."""
        times = self.manifest.uploaded
        return [
            release
            for release, files in self.wheels().items()
            if all(file in times and times[file] >= as_of for file in files)
        ]
