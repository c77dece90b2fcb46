"""Releases are listed, dated and chosen from several indexes by uv's rules."""

import hashlib

import pytest

from driftbisect.packages import sources
from driftbisect.util.errors import MachineError, Unbuildable
from support.index import wheel


@pytest.fixture(autouse=True)
def releases(index):
    index.series("dep", [0, 1, 2, 3])
    index.series("lib", [0, 1, 2, 3], requires=["dep"])


def versions_of(project, package):
    return [str(release.version) for release in project.builder().index.releases(package)]


@pytest.mark.parametrize(
    ("setting", "versions"),
    [
        ('index = [{ url = "URL" }]', ["1.0", "9.0"]),
        ('index = [{ url = "URL", name = "a", explicit = true }]', ["1.0", "1.1", "1.2", "1.3"]),
        (
            'index = [{ url = "URL" }]\nindex-strategy = "unsafe-best-match"',
            ["1.0", "1.1", "1.2", "1.3", "9.0"],
        ),
    ],
)
def test_the_releases_are_those_that_uv_can_see(project, extra, setting, versions):
    extra.add("lib", "1.0")
    extra.add("lib", "9.0")
    project.write("uv.toml", setting.replace("URL", f"{extra.url}/simple"))
    assert versions_of(project, "lib") == versions


@pytest.mark.parametrize(
    "files",
    [
        {"uv.toml": 'index = [{ url = "URL", ignore-error-codes = [403] }]'},
        {"requirements.txt": "--extra-index-url URL\nlib==1.1\nprivate"},
    ],
)
def test_an_extra_index_may_answer_403_for_what_it_lacks(project, extra, files):
    extra.absent, extra.dated = 403, False
    extra.add("private", "1.0")
    project.write("requirements.txt", "lib==1.1\nprivate")
    for name, text in files.items():
        project.write(name, text.replace("URL", f"{extra.url}/simple"))
    installed = project.installed_from("requirements.txt")
    assert installed == {"lib": "1.1 VALUE = 1", "dep": "1.1 VALUE = 1", "private": "1.0"}
    assert "since their index gives no upload times: private==1.0" in project.notes


def test_otherwise_403_is_a_refusal_with_advice(project, extra, monkeypatch):
    extra.absent = 403
    monkeypatch.setenv("UV_INDEX", f"{extra.url}/simple")
    with pytest.raises(MachineError, match="ignore-error-codes"):
        versions_of(project, "lib")


def test_a_public_index_that_answers_403_hides_no_release(project, extra, monkeypatch):
    extra.absent, extra.files["simple"] = 403, b"The front page"
    monkeypatch.setenv("UV_INDEX", f"{extra.url}/simple")
    assert versions_of(project, "lib") == ["1.0", "1.1", "1.2", "1.3"]
    with pytest.raises(MachineError, match="ignore-error-codes"):  # uv does not accept it here
        project.builder().for_pins(["lib==1.1"], [])


@pytest.mark.parametrize(("dated", "dep"), [(True, "1.1"), (False, "1.3")])
def test_upload_times_in_html_count_and_their_absence_is_noted(project, index, dated, dep):
    index.html, index.dated = True, dated
    assert project.builder().for_pins(["lib==1.1"], []).versions["dep"] == dep
    assert ("gives no upload time for lib 1.1" in project.notes) != dated


def test_an_undated_copy_is_as_old_as_the_release_on_the_main_index(project, index, extra):
    extra.dated = False
    index.mirror_to(extra, "dep")
    project.write("requirements.txt", f"--extra-index-url {extra.url}/simple\nlib==1.1")
    assert project.stack("requirements.txt").versions["dep"] == "1.1"


def test_a_conflict_with_an_added_package_is_told_in_plain_words(project, index):
    index.add("strict", "1.0", requires=["dep<1.1"])
    with pytest.raises(Unbuildable) as refusal:
        project.builder(None, "dep==1.2").for_pins(["strict==1.0"], [])
    message = str(refusal.value)
    assert message.startswith("These cannot be installed together: strict==1.0, dep==1.2.")
    assert "warning" not in message


@pytest.mark.parametrize("lines", ["lib[more]==2.0", "user==1.0\nlib==2.0", "capped\nlib[more]"])
def test_a_package_keeps_its_extras_when_it_moves(project, index, lines):
    for version in ("2.0", "2.1"):
        index.add("lib", version, requires=["plugin; extra == 'more'"])
    index.add("plugin", "1.0")
    index.add("user", "1.0", requires=["lib[more]"])
    index.add("capped", "1.0", requires=["lib==2.0"])
    project.write("requirements.txt", lines)
    versions = project.stack("requirements.txt", "lib==2.1").versions
    assert (versions["lib"], versions.get("plugin")) == ("2.1", "1.0")


def test_a_lock_file_needs_no_index_the_second_time(project, index):
    file = "pylock.toml"
    project.write("pyproject.toml", '[project]\nname = "a"\nversion = "0"\ndependencies = ["lib"]')
    project.uv("export", "--output-file", "pylock.toml")
    lines = (project.folder / "pylock.toml").read_text().splitlines()
    project.write("pylock.toml", "\n".join(s for s in lines if not s.startswith("index")))
    first = project.installed_from(file)
    index.status = 503
    sources._remote.cache_clear()
    assert project.installed_from(file) == first == {"lib": "1.3 VALUE = 3", "dep": "1.3 VALUE = 3"}


@pytest.mark.parametrize("index_tells", [True, False])
def test_a_file_must_have_one_of_its_pins_hashes(project, index, index_tells):
    index.html = not index_tells
    right = hashlib.sha256(index.files["dep-1.1-py3-none-any.whl"]).hexdigest()
    wrong = f"dep==1.1 --hash=sha256:{'0' * 64}"
    project.write("right.txt", f"{wrong} --hash=sha256:{right}")
    assert project.stack("right.txt").versions["dep"] == "1.1"
    with pytest.raises(Unbuildable, match="has none of the hashes"):
        project.stack(project.write("wrong.txt", wrong))


@pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml"])
def test_a_release_that_was_replaced_since_it_was_locked_is_refused(project, index, lock):
    project.write("pyproject.toml", '[project]\nname = "a"\nversion = "0"\ndependencies = ["dep"]')
    project.uv("export", "--output-file", "pylock.toml")
    index.pages["dep"].pop()
    index.add("dep", "1.3", "replaced")
    with pytest.raises(Unbuildable, match="has none of the hashes"):
        project.stack(lock)


def test_the_hashes_choose_among_a_releases_files(project, index):
    index.add("dep", "1.1", "from source", build="")
    source = hashlib.sha256(index.files["dep-1.1.tar.gz"]).hexdigest()
    project.write("requirements.txt", f"dep==1.1 --hash=sha256:{source}")
    assert project.installed_from("requirements.txt") == {"dep": "1.1 from source"}


def test_a_wheel_that_is_built_again_under_its_name_is_installed_again(project):
    project.write("requirements.txt", "-f wheels\nours==1.0")
    identities = set()
    for code in ("first", "other"):
        built = wheel("ours", "1.0", {"ours/__init__.py": code})
        project.write("wheels/ours-1.0-py3-none-any.whl", "").write_bytes(built)
        stack = project.stack("requirements.txt")
        assert project.install(stack) == {"ours": f"1.0 {code}"}
        identities.add(project.environments.identity(stack))
    assert len(identities) == 2
