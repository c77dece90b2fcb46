"""The commits of a package's repository as an axis. Each is built as a wheel."""

import functools
from dataclasses import dataclass

from driftbisect.environments.venvs import Environments
from driftbisect.model.stack import Stack
from driftbisect.model.variant import Variant
from driftbisect.packages.git import Repository
from driftbisect.stacks.resolver import Resolver

# Without this, DeepSpeed adds the commit's hash to its version, which users' scripts then fail to
# parse. It ignores an empty string, but a blank drops out of the version.
_BUILD_AS_A_RELEASE = (("DS_BUILD_STRING", " "),)


@dataclass(frozen=True)
class CommitAxis:
    package: str
    repository: Repository
    # The stack in which each commit takes the place of the package's release.
    stack: Stack
    resolver: Resolver
    environments: Environments

    def variant(self, commit: str) -> Variant:
        source = functools.partial(self.repository.checkout, commit)
        sites = self.environments.sites_without(self.stack, self.package)
        wheel = self.environments.wheels.wheel(
            self.label(commit), commit, source, self.stack, sites, _BUILD_AS_A_RELEASE
        )
        pin = f"{self.package} @ {wheel.as_uri()}"
        stack = self.resolver.swapped(self.stack, pin, self.stack.recipe.as_of)
        return Variant(stack, frozenset([self.package]))

    def label(self, commit: str) -> str:
        return f"{self.package} {commit[:9]}"
