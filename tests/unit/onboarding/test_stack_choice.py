import pytest
import tomli_w
from packaging.requirements import Requirement

from driftbisect.onboarding.stack_choice import StackChooser
from driftbisect.onboarding.survey import survey
from driftbisect.util.errors import Unbuildable, UsageError

LIBRARIES = ["accelerate", "deepspeed", "peft", "torch", "transformers"]
SETUP = "setup(install_requires=computed('torch'))"


def project(dependencies=(), groups=None, **extras):
    table = {"name": "ours", "version": "1", "dependencies": list(dependencies)}
    table["optional-dependencies"] = extras
    return tomli_w.dumps({"project": table, "dependency-groups": groups or {}})


def lock(dependencies=(), conflicts=(), **extras):
    """Return a uv.lock. Each package is at version 1."""

    def named(names):
        return [{"name": name} for name in names]

    own = {"name": "ours", "version": "1", "source": {"virtual": "."}}
    own["dependencies"] = named(dependencies)
    own["optional-dependencies"] = {extra: named(names) for extra, names in extras.items()}
    source = {"registry": "https://example.invalid/simple"}
    names = sorted(set(dependencies).union(*extras.values()))
    table = {"version": 1, "revision": 1}
    if conflicts:
        table["conflicts"] = [[{"package": "ours", "extra": extra} for extra in conflicts]]
    packages = [own, *({"name": name, "version": "1", "source": source} for name in names)]
    tables = "".join(f"[[package]]\n{_inline(package)}" for package in packages)
    return _inline(table) + tables


def _inline(table):
    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{k} = {value(v)}" for k, v in item.items()) + "}"
        return f"[{', '.join(map(value, item))}]" if isinstance(item, list) else repr(item)

    return "".join(f"{key} = {value(item)}\n" for key, item in table.items())


def no_build(folder):
    raise AssertionError(f"{folder} was built")


def fails(folder):
    raise Unbuildable("it does not build.\nTraceback\nKeyError: 'CUDA_HOME'")


def gives(*lines):
    return lambda folder: list(map(Requirement, lines))


# By name: the repository's files, and the cell's `compare`.
REPOSITORIES = {
    "the documentation's file is not the stack": (
        {"docs/requirements.txt": "torch\npeft", "pyproject.toml": project(["torch"])},
        ["pyproject.toml"],
    ),
    "a file of any name, as Windows saves it": (
        {"env/gpu.pip": "# ours\r\nTorch == 2.5.1\r\n".encode("utf-16"), "vocab.txt": "a\npeft\n"},
        ["env/gpu.pip"],
    ),
    "an optional file adds a library, and alternatives do not": (
        {
            "pyproject.toml": project(["transformers>=4,<=5"]),
            "requirements/zero.txt": "deepspeed<=0.18",
            "requirements/old-model.txt": "transformers==4.51.1",
            "requirements/npu.txt": "torch==2.1",
            "requirements/test.txt": "peft\npytest",
        },
        ["pyproject.toml", "requirements/zero.txt"],
    ),
    "extras are chosen by what they hold": (
        {
            "pyproject.toml": project(
                ["requests"],
                train=["wandb"],
                model_worker=["torch", "peft"],
                zero=["deepspeed"],
                all=["torch", "peft", "deepspeed", "wandb", "gradio"],
            )
        },
        ["pyproject.toml[model_worker,zero]"],
    ),
    "a dependency group": (
        {"pyproject.toml": project(groups={"gpu": ["torch"], "lint": ["ruff"]})},
        ["pyproject.toml[gpu]"],
    ),
    "pins beside ranges": (
        {"pyproject.toml": project(["torch>=2"]), "requirements.txt": "torch==2.5.1"},
        ["requirements.txt", "pyproject.toml"],
    ),
    "pins that the project's ranges exclude": (
        {"pyproject.toml": project(["torch>=2", "peft"]), "requirements.txt": "torch==1.13"},
        ["pyproject.toml"],
    ),
    "a compiled file, and not its input": (
        {"requirements.in": "torch>=2", "requirements.txt": "torch==2.5.1"},
        ["requirements.txt"],
    ),
    "a file that only includes others": (
        {"requirements.txt": "-r reqs/a.txt", "reqs/a.txt": "torch==2.5.1"},
        ["requirements.txt"],
    ),
    "a folder for training adds to the top, and a demo or a project of its own does not": (
        {
            "requirements.txt": "torch",
            "finetune/requirements.txt": "deepspeed",
            "demo/requirements.txt": "accelerate",
            "train/pyproject.toml": project(["peft"]),
        },
        ["requirements.txt", "finetune/requirements.txt"],
    ),
    "of several folders, that for training": (
        {"data/requirements.txt": "torch", "training/requirements.txt": "torch"},
        ["training/requirements.txt"],
    ),
    "settings of tools are no project": (
        {"pyproject.toml": "[tool.isort]\nknown = ['torch']", "requirements.txt": "torch"},
        ["requirements.txt"],
    ),
    "a lock file, and not what was exported from it": (
        {
            "uv.lock": lock(["torch"], zero=["deepspeed"]),
            "pyproject.toml": project(["torch"], zero=["deepspeed"]),
            "requirements.txt": "torch==1",
        },
        ["uv.lock"],
    ),
    "a lock file whose torch is in extras that conflict": (
        {
            "uv.lock": lock(
                ["peft"], ["cuda", "rocm"], cuda=["torch"], rocm=["torch"], z=["deepspeed"]
            ),
            "pyproject.toml": project(["peft"], rocm=["torch"], cuda=["torch"], z=["deepspeed"]),
        },
        ["uv.lock[cuda,z]"],
    ),
}


@pytest.mark.parametrize("name", REPOSITORIES)
def test_the_stack_is_chosen_by_content(write, name):
    files, expected = REPOSITORIES[name]
    assert StackChooser(LIBRARIES, [], no_build).choose(write(files)).files == expected


def test_a_config_files_library_is_taken_from_wherever_it_is(write):
    files = write({"pyproject.toml": project(["torch"], dev=["deepspeed", "pytest"])})
    assert StackChooser(LIBRARIES, [], no_build).choose(files).files == ["pyproject.toml"]
    with_config = StackChooser(LIBRARIES, ["deepspeed"], no_build).choose(files)
    assert with_config.files == ["pyproject.toml[dev]"]


def test_a_setup_py_is_built_and_its_extras_are_chosen(write):
    build = gives("torch", "deepspeed; extra == 'zero'", "ruff; extra == 'style'")
    files = write({"setup.py": SETUP, "third_party/a/setup.py": SETUP})
    assert StackChooser(LIBRARIES, [], build).choose(files).files == ["setup.py[zero]"]


def test_a_file_that_setup_py_only_reads_takes_its_place(write):
    files = write({"setup.py": SETUP, "requirements.txt": "torch==2.5.1"})
    choice = StackChooser(LIBRARIES, [], gives("torch==2.5.1")).choose(files)
    assert choice.files == ["requirements.txt"]
    remarks = StackChooser(LIBRARIES, [], fails).choose(files).remarks
    assert remarks == ["Left out setup.py: it does not build. KeyError: 'CUDA_HOME'"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"setup.py": SETUP, "examples/requirements.txt": "torch"}, "(?s)setup.py.*CUDA_HOME"),
        ({"env.yml": "channels:\n- a\ndependencies:\n- peft"}, "pip list"),
        ({"requirements.txt": "torch==2\nwhat is this"}, "line 2"),
        ({"pyproject.toml": "[project]\ndependencies = ['torch'"}, "not valid TOML"),
        ({"requirements.txt": "flask\n# torch", "docs/requirements.txt": "torch"}, "no training"),
    ],
)
def test_no_other_file_stands_in_for_a_stack_that_is_missing_or_unreadable(write, files, message):
    with pytest.raises(UsageError, match=message):
        StackChooser(LIBRARIES, [], fails).choose(write(files))


@pytest.mark.parametrize(
    ("line", "floats"),
    [
        ("torch", True),
        ("torch>=2", True),
        ("torch>=2,<3", True),
        ("torch==2.*", True),
        ("torch==2.5.1", False),
        ("torch>=2,<=2.5.1", False),
    ],
)
def test_a_library_floats_if_its_next_release_would_be_installed(write, line, floats):
    found = survey(write({"requirements.txt": f"{line}\ntqdm"}), [], [], no_build)
    assert found.floating == (["torch"] if floats else [])
