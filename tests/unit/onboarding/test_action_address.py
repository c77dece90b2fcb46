import pytest
from packaging.direct_url import DirectUrl

from driftbisect.onboarding import action_address
from support import git

COMMIT = "a" * 40


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://github.com/team/tool.git", f"team/tool@{COMMIT}"),
        ("ssh://git@github.com/team/tool", f"team/tool@{COMMIT}"),
        ("https://gitlab.com/team/tool", None),
    ],
)
def test_an_installation_from_git_names_its_commit(url, address):
    source = DirectUrl.from_dict({"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}})
    assert action_address.of_source(source) == address


def test_an_installation_from_a_clone_names_its_origin_without_credentials(tmp_path):
    def address(folder):
        source = DirectUrl.from_dict({"url": folder.as_uri(), "dir_info": {}})
        return action_address.of_source(source)

    commit = git.commit(clone := tmp_path / "my clone")
    assert address(clone) is None
    git.git(clone, "remote", "add", "origin", "https://me:secret@github.com/team/tool.git")
    assert address(clone) == f"team/tool@{commit}"
    (clone / "vendored").mkdir()
    assert address(clone / "vendored") is None
