"""Tells the user where pip would take another version, from its extra indexes or links.

pip takes the highest version from all the places in its settings. driftbisect uses the extra
ones only for what the main index lacks, since they seldom say when a release was uploaded.
"""

import contextlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from packaging.requirements import Requirement
from packaging.version import Version

from driftbisect.model.recorder import Recorder
from driftbisect.model.stack import Stack, is_url, name_of
from driftbisect.packages.index import AT_ONCE
from driftbisect.packages.sources import PackageSources
from driftbisect.util.errors import MachineError
from driftbisect.util.text import some


def note_pips_choices(stack: Stack, sources: PackageSources, recorder: Recorder) -> None:
    places = sources.settings.locations.fallbacks
    if sources.wheelhouse or not places:
        return
    limits = [*stack.recipe.wanted, *stack.recipe.constraints, *stack.recipe.overrides]

    def higher(name: str) -> str | None:
        """Name a version in a fallback that fits, and is higher than all that the index has."""
        allowed = [Requirement(r).specifier for r in limits if name_of(r) == name]

        def highest(versions: Iterable[Version]) -> Version:
            fitting = (v for v in versions if not v.is_prerelease and all(v in s for s in allowed))
            return max([own, *fitting])

        own = Version(stack.versions[name])
        for place in places:
            with contextlib.suppress(MachineError):  # pip, too, goes on without an extra index
                theirs = highest(sources.remote.versions_in(place, name))
                if theirs > own:
                    usual = (r.version for r in sources.index.releases(name) if not r.fallback)
                    if theirs > highest(usual):
                        return f"{name} {theirs} from {place.url}"
        return None

    names = [
        n
        for n, v in sorted(stack.versions.items())
        if not (is_url(v) or sources.is_from_host(n, v))
    ]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        found = list(filter(None, pool.map(higher, names)))
    if found:
        recorder.note(
            f"pip may take {some(found)}. Here, the extra indexes and links in pip's settings "
            "serve only what the main index lacks. To use that version, pin it."
        )
