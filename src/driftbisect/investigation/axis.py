"""The interface of anything that a search can vary."""

from typing import Protocol, TypeVar

from driftbisect.model.variant import Variant

# One position on an axis: a release, a commit, or the set of packages upgraded so far.
Point = TypeVar("Point", contravariant=True)


class Axis(Protocol[Point]):
    def variant(self, point: Point, /) -> Variant:
        """Return what to test at this point. Raise Unbuildable if there is no such stack."""

    def label(self, point: Point, /) -> str:
        """Return the name under which reports show this point."""
