"""Each changed package is exercised or not, and computes or not."""

from dataclasses import replace

import pytest

from driftbisect.environments.environment import packages_in
from driftbisect.investigation import package_coverage
from driftbisect.investigation.computing import computes
from driftbisect.model.result import Result
from driftbisect.model.stack import Recipe, Stack

AI = "Classifier: Topic :: Scientific/Engineering :: Artificial Intelligence"
SCIENCE = "Classifier: Topic :: Scientific/Engineering"
COMPILED = "compiled"


def needs(*requirements):
    return [f"Requires-Dist: {requirement}" for requirement in requirements]


COMPUTING = {
    "torch": needs("sympy", "triton", "cuda-toolkit[cublas]==13; sys_platform == 'linux'"),
    "numpy": [],
    "triton": [COMPILED],
    "cuda-toolkit": ["Summary: CUDA Toolkit", *needs("nvidia-cublas; extra == 'cublas'")],
    "nvidia-cublas": [COMPILED, AI],
    "nvidia-dali": [COMPILED, AI],
    "made-up": needs("Torch (>=1.9.*)"),
    "on-made-up": needs("made_up"),
    "transformers": needs("hub", "tqdm", 'torch>=2; python_version > "3" and extra == "torch"'),
    "kernels": needs('torch; extra == "torch"'),
    "on-transformers": needs("transformers"),
    "tokenizers": [COMPILED, AI],
    "tiktoken": ["Summary: A fast BPE tokeniser"],
    "sentencepiece": [COMPILED, "Classifier: Topic :: Text Processing :: Linguistic"],
    "scipy": [COMPILED, *needs("numpy")],
    "librosa": ["Classifier: Topic :: Multimedia :: Sound/Audio", *needs("numpy")],
}
OTHERS = {
    "hub": ["Summary: Client library for models", AI, *needs("torch; extra == 'torch'")],
    "on-hub": needs("hub"),
    "sympy": [SCIENCE],
    "tqdm": [],
    "linter": [COMPILED],
    "tables": needs("torch; extra == 'tests'", "numpy; extra == 'arrays'"),
    "tensorboard": [AI, *needs("numpy")],
    "mlflow": [AI, *needs("numpy", "scipy")],
    "wandb": [COMPILED, AI, "Classifier: Topic :: System :: Logging"],
    "charts": [COMPILED, f"{SCIENCE} :: Visualization", *needs("numpy")],
}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    for name, lines in (COMPUTING | OTHERS).items():
        info = site / f"{name.replace('-', '_')}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("\n".join(line for line in lines if line != COMPILED))
        (info / "RECORD").write_text("code.so,,\n" if COMPILED in lines else f"{name}.py,,\n")
        (site / f"{name}.py").write_text("import torch" if name == "tables" else "import torchy")
    return packages_in(site)


def test_what_computes_follows_from_metadata(packages):
    assert {name for name in packages if computes(name, packages)} == set(COMPUTING)


def stack(names, version="1", python="3.11"):
    return Stack(Recipe((), python, None), dict.fromkeys(names.split(), version))


def bump(names):
    return stack(names), stack(names, "2")


def case(old="", new=""):
    """The results of one case on both stacks, in which these packages ran."""
    ran = [dict.fromkeys(names.split(), True) for names in (old, new)]
    return tuple(Result(case="case", outcome="pass", ran=one) for one in ran)


@pytest.fixture
def entries(packages):
    def by_name(pair, *judged, waived=()):
        found = package_coverage.of(pair, [packages, packages], judged, waived)
        return {entry.package: entry for entry in found}

    return by_name


def untested(entries):
    return {name for name, entry in entries.items() if entry.untested}


def test_a_package_that_computes_must_run_in_some_judged_case(entries):
    found = entries(bump("made-up scipy tqdm"), case(), case(new="scipy"))
    assert {name: entry.exercised for name, entry in found.items()} == {
        "made-up": False,
        "scipy": True,
        "tqdm": False,
    }
    assert untested(found) == {"made-up"}
    assert (found["scipy"].before, found["scipy"].after) == ("1", "2")


def test_a_waived_package_is_still_listed(entries):
    found = entries(bump("made-up scipy"), case(), waived=["made-up"])
    assert untested(found) == {"scipy"}
    assert found["made-up"].waived and not found["made-up"].exercised


def test_the_old_release_does_not_stand_in_for_the_new(entries):
    assert untested(entries(bump("scipy"), case(old="scipy"))) == {"scipy"}


def test_added_and_removed_packages_count_where_they_are_installed(entries):
    pair = stack("numpy scipy"), stack("numpy made-up")
    assert package_coverage.to_watch(pair) == ({"scipy"}, {"made-up"})
    found = entries(pair, case())
    assert untested(found) == {"scipy", "made-up"}
    assert (found["scipy"].after, found["made-up"].before) == (None, None)
    assert not untested(entries(pair, case(old="scipy", new="made-up")))


def test_the_old_stack_watches_a_bumped_package_only_to_bear_the_same_cost():
    assert package_coverage.to_watch(bump("scipy")) == (set(), {"scipy"})
    assert package_coverage.to_watch(bump("scipy"), alike=True) == ({"scipy"}, {"scipy"})


def test_torch_answers_for_the_gpu_libraries_that_it_brings_and_for_no_others(entries):
    brought = {"triton", "cuda-toolkit", "nvidia-cublas"}
    pair = bump("torch triton cuda-toolkit nvidia-cublas nvidia-dali")
    found = entries(pair, case(new="torch"))
    assert {name for name, entry in found.items() if entry.part_of == "torch"} == brought
    assert untested(found) == {"nvidia-dali"}
    assert untested(entries(pair, case())) == set(found)
    assert untested(entries(bump("nvidia-cublas"), case(new="torch"))) == {"nvidia-cublas"}


def test_any_judged_case_exercises_python(entries):
    pair = stack("numpy"), stack("numpy", python="3.12")
    assert entries(pair, case())["python"].exercised
    assert untested(entries(pair)) == {"python"}


def test_a_change_that_was_not_built_is_never_exercised(entries):
    pair = [replace(stack("torch"), unbuilt={"torch": f"1+{build}"}) for build in ("cu11", "cu12")]
    found = entries(pair, case(old="torch", new="torch"))
    assert untested(found) == {"torch"}
    assert found["torch"].after == "1+cu12"


def test_a_local_package_also_computes_if_its_source_imports_torch(entries):
    names = "tables tqdm"
    assert not untested(entries(bump(names), case()))
    local = stack(names, "file:///fork#content=1"), stack(names, "file:///fork#content=2")
    assert untested(entries(local, case())) == {"tables"}
