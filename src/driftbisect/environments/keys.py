"""Names the cache's folders for what is installed or built from the package sources."""

from pathlib import Path

from driftbisect.cache.folders import READY
from driftbisect.packages.sources import PackageSources
from driftbisect.util import paths


def folder(kind: str, sources: PackageSources, *contents: object) -> Path:
    """Return the folder under `kind`, such as "builds", for these contents from these sources.

    A fallback index serves only what the main ones lack. So a folder that was filled from the main
    indexes alone holds the same, and is used if it exists.
    """
    own = paths.cache() / kind / paths.digest(sources.identity, *contents)
    if _is_finished(own) or sources.wheelhouse or sources.remote.locations.ties:
        return own
    main = paths.digest(sources.remote.main_identity, sources.host and sources.host.folder.name)
    without_fallbacks = own.with_name(paths.digest(main, *contents))
    return without_fallbacks if _is_finished(without_fallbacks) else own


def _is_finished(folder: Path) -> bool:
    return (folder / READY).exists() or any(folder.glob("*.whl"))
