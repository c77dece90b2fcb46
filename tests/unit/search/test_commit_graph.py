from itertools import pairwise

import pytest

from driftbisect.packages import forges
from driftbisect.packages.git import tag_of
from driftbisect.search.bisection import State
from driftbisect.search.commit_graph import Culprit, locate
from driftbisect.search.evidence import Evidence


class Graph:
    """Commits are letters, and each string is a chain from its oldest. Later chains merge in."""

    def __init__(self, *chains):
        self._parents = {}
        for chain in chains:
            for parent, child in pairwise(chain):
                self._parents.setdefault(child, []).append(parent)

    def parents(self, commit):
        return self._parents.get(commit, [])

    def line(self, commit):
        return [commit, *(self.line(self.parents(commit)[0]) if self.parents(commit) else [])]


def culprits(graph, old, new, bad, untestable=""):
    def run(commit, cases, attempt):
        return {} if commit in untestable else {"case": State(passed=commit not in bad)}

    return locate(graph, Evidence(run, 1), old, new, ["case"]).get("case")


def test_a_straight_history():
    assert culprits(Graph("abcdefg"), "a", "g", bad="efg") == (Culprit("e"),)


def test_commits_that_cannot_be_tested_stay_suspects():
    found = culprits(Graph("abcdefg"), "a", "g", bad="efg", untestable="cd")
    assert [culprit.commit for culprit in found] == ["c", "d", "e"]


def test_both_tags_on_release_branches():
    assert culprits(Graph("abcdef", "bxy", "euv"), "y", "v", bad="defuv") == (Culprit("d"),)


def test_a_fix_that_only_the_earlier_release_branch_has():
    found = culprits(Graph("abcd", "bxyz"), "z", "d", bad="abcdx")
    assert found == (Culprit("y", dropped=True),)


def test_the_search_goes_into_a_merged_branch():
    found = culprits(Graph("abcmd", "axyzm"), "b", "d", bad="yzmd")
    assert found == (Culprit("y", merge="m"),)


def test_a_merge_of_two_good_sides_is_itself_the_culprit():
    assert culprits(Graph("abcmd", "axym"), "a", "d", bad="md") == (Culprit("m"),)


def test_unrelated_histories_name_nothing():
    assert culprits(Graph("ab", "xy"), "b", "y", bad="y") is None


@pytest.mark.parametrize("tag", ["v1.2", "1.2.0", "my-lib-1.2", "my_lib/v1.2.0", "release-1.2"])
def test_tags_as_projects_spell_them(tag):
    assert tag_of("my-lib", "1.2", ["other-1.2", "v1.2rc1", "v1.20", "nightly", tag]) == tag


@pytest.mark.parametrize(
    "remote",
    ["git@example.com:a/b.git", "https://me:secret@example.com/a/b", "ssh://git@example.com/a/b/"],
)
def test_a_remote_becomes_a_page_without_credentials(remote):
    assert forges.page(remote) == "https://example.com/a/b"
