"""uv itself says what a uv.lock installs."""

import pytest

from driftbisect.packages import lockfiles

COMMIT = "abcd" * 10
UV = """
version = 1
[[package]]
name = "mine"
source = { editable = "." }
dependencies = [
  { name = "a", version = "1.0", source = SOURCE, marker = "python_full_version >= '3.9'" },
  { name = "a", version = "0.9", source = SOURCE, marker = "python_full_version < '3.9'" },
  { name = "colorama", marker = "sys_platform == 'win32'" },
]
optional-dependencies = { train = [{ name = "b", extra = ["more"] }] }
[[package]]
name = "a"
version = "0.9"
source = { registry = "https://example.com/simple" }
[[package]]
name = "a"
version = "1.0"
source = { registry = "https://example.com/simple" }
[[package]]
name = "b"
version = "2.0+cu121"
source = { registry = "https://example.com/simple" }
optional-dependencies = { more = [{ name = "c" }] }
[[package]]
name = "c"
version = "3.0"
source = { git = "https://example.com/c?rev=main#COMMIT" }
[[package]]
name = "colorama"
version = "0.4"
source = { registry = "https://example.com/simple" }
""".replace("SOURCE", '{ registry = "https://example.com/simple" }')


def test_a_lock_gives_this_machines_packages_however_it_is_saved(project):
    file = project.folder / "saved"
    file.write_text(UV.replace("COMMIT", COMMIT), "utf-16", newline="\r\n")
    assert sorted(map(str, lockfiles.read(file, "3.11").requirements.values())) == [
        "a==1.0",
        "b==2.0+cu121",
        f"c @ git+https://example.com/c@{COMMIT}",
    ]


@pytest.mark.parametrize(
    ("edited", "path", "wanted"),
    [
        ("lib", "pyproject.toml", ["lib==1.1"]),
        ("lib", "pyproject.toml[more]", ["lib==1.1", "other==1.0"]),
        ("lib>=1.1", "pyproject.toml", ["lib==1.1"]),
        ("lib<1.1", "pyproject.toml", ["lib<1.1"]),
    ],
)
def test_a_project_follows_its_lock_unless_that_is_out_of_date(
    project, index, edited, path, wanted
):
    index.series("lib", [0, 1])
    index.series("other", [0])
    text = '[project]\nname = "a"\nversion = "0"\noptional-dependencies.more = ["other"]\n'
    project.write("pyproject.toml", f'{text}dependencies = ["lib"]')
    project.uv("lock")
    project.write("pyproject.toml", f'{text}dependencies = ["{edited}"]')
    assert sorted(map(str, lockfiles.read(project.folder / path).requirements.values())) == wanted
