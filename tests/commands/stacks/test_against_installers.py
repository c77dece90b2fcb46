"""From the same files and settings, our stack is what uv or pip installs, or a note says why not.

The code of each package says which index it came from, so equal versions are not enough to pass.
"""

import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from support.git import commit
from support.index import source_tree, wheel

PROJECT = """
[project]
name = "mine"
version = "0"
requires-python = ">=3.10"
"""
# As in uv's guide for PyTorch.
BY_ACCELERATOR = f"""{PROJECT}
dependencies = ["lib"]
optional-dependencies = {{ cpu = ["gpu"], cu128 = ["gpu"] }}
[tool.uv]
conflicts = [[{{ extra = "cpu" }}, {{ extra = "cu128" }}]]
sources.gpu = [{{ index = "cpu", extra = "cpu" }}, {{ index = "cuda", extra = "cu128" }}]
index = [
  {{ name = "cpu", url = "EXTRA", explicit = true }},
  {{ name = "cuda", url = "CUDA", explicit = true }},
]
"""
WITH_GROUPS = f"""{PROJECT}
dependencies = ["lib[more]", "gpu; sys_platform == 'win32'"]
[dependency-groups]
old = ["dep==1.0"]
new = ["dep==1.2", "gpu"]
[tool.uv]
conflicts = [[{{ group = "old" }}, {{ group = "new" }}]]
"""
TIED = f"""{PROJECT}
dependencies = ["lib", "gpu", "dep"]
[tool.uv]
sources.dep = {{ index = "ours" }}
index = [{{ name = "ours", url = "EXTRA", explicit = true }}]
"""
OVERRULED = f"""{PROJECT}
dependencies = ["strict", "lib[more]"]
[tool.uv]
override-dependencies = ["dep==1.2"]
constraint-dependencies = ["lib<1.2"]
"""
UV_INSTALL, PIP_INSTALL = "pip install -r requirements.txt", "-r requirements.txt"


@dataclass
class Input:
    files: dict
    # What --from is given.
    path: str = "requirements.txt"
    # How the user installs: with pip's arguments, or else with these uv commands.
    pip: str = ""
    uv: tuple = (UV_INSTALL,)
    variables: dict = field(default_factory=dict)


def requirements(text, files=None, **options):
    return Input({"requirements.txt": text, **(files or {})}, **options)


def uv_project(text, path, *commands):
    return Input({"pyproject.toml": text}, path, uv=commands)


SAME = {
    "includes, constraints and markers": requirements(
        "-r more/base.txt\ngpu ; sys_platform == 'win32'\nlib[more]>=1.1,<1.3  # ours",
        {
            "more/base.txt": "--constraint=limits.txt",
            "more/limits.txt": "-c MAIN/limits.txt\nunused==1",
        },
    ),
    "an extra index with an old copy": requirements(
        "--extra-index-url EXTRA --trusted-host 127.0.0.1\nlib==1.3\ngpu==2.0", pip=PIP_INSTALL
    ),
    "links whose texts hold a folder": requirements(
        "-f links.html\ngpu==2.0+cu128",
        {
            "links.html": '<a href="CUDA/gpu-2.0%2Bcu128-py3-none-any.whl">'
            "cu128/gpu-2.0%2Bcu128-py3-none-any.whl</a>"
        },
    ),
    "only a folder of wheels": requirements("--no-index -f wheels\nvendored", pip=PIP_INSTALL),
    "a wheel and a bare git address": requirements(
        "wheels/vendored-1.0-py3-none-any.whl\ngit+REPOSITORY"
    ),
    "a dependency that is younger than the pins": requirements("early==1.0"),
    "the first index hides the others": requirements("lib==1.3", variables={"UV_INDEX": "EXTRA"}),
    "the best of all indexes": requirements(
        "lib==1.3\ngpu",
        {"uv.toml": '[pip]\nextra-index-url = ["EXTRA"]\nindex-strategy = "unsafe-best-match"'},
    ),
    "pip's own settings": requirements(
        "private==1.0\ndep==1.3",
        {"pip.conf": "[global]\nindex-url = MAIN\n[install]\nextra-index-url =\n  EXTRA"},
        variables={"PIP_CONFIG_FILE": "pip.conf", "PIP_INDEX_URL": "", "UV_DEFAULT_INDEX": ""},
        pip=PIP_INSTALL,
    ),
    "a source for each extra": uv_project(
        BY_ACCELERATOR, "pyproject.toml[cu128]", "sync --extra cu128"
    ),
    "a locked source for each extra": uv_project(BY_ACCELERATOR, ".[cpu]", "sync --extra cpu"),
    "groups that conflict": uv_project(WITH_GROUPS, "uv.lock[new]", "sync --group new"),
    "a locked copy from another index": uv_project(TIED, "uv.lock", "sync"),
    "the same in a pylock.toml": uv_project(
        TIED, "pylock.toml", "export -o pylock.toml", "pip install -r pylock.toml"
    ),
    "overrides": uv_project(OVERRULED, "pyproject.toml", "sync"),
    "locked overrides": uv_project(OVERRULED, "uv.lock", "sync"),
    "an environment": requirements("lib[more]==1.1\ndep==1.0", path=".venv"),
    "a workspace member with its root's source": Input(
        {
            "pyproject.toml": f'{TIED}workspace.members = ["part"]',
            "part/pyproject.toml": PROJECT.replace("mine", "part") + 'dependencies = ["dep"]',
        },
        "part",
        uv=["pip install -r part/pyproject.toml"],
    ),
    "a workspace": Input(
        {
            "pyproject.toml": f'{PROJECT}dependencies = ["part"]\n[tool.uv]\n'
            'workspace.members = ["parts/*"]\nsources.part = { workspace = true }',
            "parts/one/pyproject.toml": PROJECT.replace("mine", "part")
            + 'dependencies = ["lib<1.2"]\n[tool.uv]\npackage = false',
        },
        "pyproject.toml",
        uv=["sync"],
    ),
}
# Each with the package that differs, and the words that must say so.
DIFFERENT = {
    "a release after the newest pin": (
        requirements("lib==1.1"),
        "dep",
        "Not pinned by requirements.txt, and so as of 2024-02-02: dep==1.1",
    ),
    "a setting that chooses versions": (
        requirements("lib==1.3", {"uv.toml": 'resolution = "lowest"'}),
        "dep",
        "These settings are not applied: resolution.",
    ),
    "a higher version on pip's extra index": (
        requirements(
            "lib==1.3\nprivate",
            variables={"PIP_EXTRA_INDEX_URL": "EXTRA", "UV_DEFAULT_INDEX": ""},
            pip=PIP_INSTALL,
        ),
        "private",
        "pip may take private 1.0",
    ),
    "an override that removes a package": (
        uv_project(
            OVERRULED.replace("dep==1.2", "dep; os_name == 'never'").replace('"strict", ', ""),
            "pyproject.toml",
            "sync",
        ),
        "dep",
        "uv leaves out dep",
    ),
}


@pytest.fixture
def install(project, index, extra, monkeypatch):
    """Return a function that gives what the user's installer installs, and what we do."""
    index.series("dep", [0, 1, 2, 3])
    index.series("lib", [0, 1, 2, 3], requires=["dep", "plugin; extra == 'more'"])
    for name, version in [("plugin", "1.0"), ("gpu", "2.0"), ("private", "0.1")]:
        index.add(name, version, "main")
    index.add("strict", "1.0", requires=["dep<1.1"])
    index.add("early", "1.0", requires=["dep>=1.3"])
    index.files["limits.txt"] = b"dep<1.2"
    extra.dated, extra.html = False, True
    for name, version in [("dep", "1.1"), ("gpu", "2.0+cpu"), ("private", "1.0")]:
        extra.add(name, version, "extra")
    with type(index)() as cuda:
        cuda.add("gpu", "2.0+cu128", "cuda")

        def filled(text):
            for word, server in [("MAIN", index), ("EXTRA", extra), ("CUDA", cuda)]:
                text = text.replace(word, f"{server.url}/simple")
            return text.replace("REPOSITORY", repository(project)) if "REPOS" in text else text

        def both(given):
            vendored = wheel("vendored", "1.0", {"vendored/__init__.py": "folder"})
            project.write("wheels/vendored-1.0-py3-none-any.whl", "").write_bytes(vendored)
            for name, text in given.files.items():
                project.write(name, filled(text))
            for name, value in ({"PIP_INDEX_URL": "MAIN"} | given.variables).items():
                monkeypatch.setenv(name, filled(value))
            return installed_by_the_user(project, given), project.installed_from(given.path)

        yield both


def repository(project):
    folder = project.folder.with_name("tool")
    built = wheel("tool", "1", {"tool/__init__.py": "git"}, ["dep"])
    commit(folder, source_tree("tool", "1", built))
    return folder.as_uri()


def installed_by_the_user(project, given):
    project.uv("venv", "--python", sys.executable, ".venv")
    site = next(project.folder.glob(".venv/lib/python*/site-packages"))
    if given.pip:
        pip = [sys.executable, "-m", "pip", "install", "--target", site, *given.pip.split()]
        options = ["--disable-pip-version-check", "--no-cache-dir", "--no-compile"]
        subprocess.run([*pip, *options], check=True)
    else:
        for command in given.uv:
            project.uv(*command.split())
    return project.contents([site])


@pytest.mark.parametrize("name", SAME)
def test_our_stack_is_what_the_installer_installs(install, name):
    theirs, ours = install(SAME[name])
    assert theirs
    assert ours == theirs


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_note_names_each_difference(install, project, name):
    given, package, note = DIFFERENT[name]
    theirs, ours = install(given)
    assert {name for name, _ in ours.items() ^ theirs.items()} == {package}
    assert note in project.notes
