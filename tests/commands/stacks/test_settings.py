"""Of the user's uv and pip settings, only the places and the logins have any effect."""

import os
import ssl
import subprocess

import pytest

from driftbisect.packages import settings
from driftbisect.util.errors import MachineError, UsageError
from support.index import Index

HARMFUL = """
required-version = "==0.9.5"
override-dependencies = ["lib==1.0"]
constraint-dependencies = ["dep<1.1"]
exclude-newer = "2020-06-01T00:00:00Z"
resolution = "lowest"
python-preference = "only-managed"
cache-dir = ".cache"
pip = { output-file = "requirements.txt", target = "vendor", no-deps = true, python = "3.4" }
"""
HARMFUL_VARIABLES = {
    "UV_CONSTRAINT": "requirements.txt",
    "UV_OVERRIDE": "requirements.txt",
    "UV_PROJECT_ENVIRONMENT": "mine",
    "UV_PYTHON": "3.4",
    "UV_REQUIRE_HASHES": "1",
    "UV_SYSTEM_PYTHON": "1",
    "UV_VENV_SEED": "1",
    "UV_WORKING_DIR": "nowhere",
}


@pytest.fixture(autouse=True)
def releases(index):
    index.series("dep", [0, 1, 2])
    index.series("lib", [0, 1, 2], requires=["dep"])


def test_settings_change_neither_the_stack_nor_the_users_files(project, monkeypatch, tmp_path):
    project.write("pyproject.toml", f"[tool.uv]{HARMFUL}")
    project.write(tmp_path / "config/uv/uv.toml", HARMFUL)
    project.write(".python-version", "3.4")
    project.write("requirements.txt", "lib==1.0\n")
    for name, value in HARMFUL_VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("UV_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = {file: file.read_bytes() for file in project.folder.iterdir()}

    installed = project.install(project.builder().for_pins(["lib==1.2"], []))
    assert installed == {"lib": "1.2 VALUE = 2", "dep": "1.2 VALUE = 2"}
    assert {file: file.read_bytes() for file in project.folder.iterdir()} == before


def test_the_nearest_setting_wins_and_indexes_add_up(project, monkeypatch, tmp_path):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("UV_INDEX", "first=http://127.0.0.1/variable")
    user = 'index-url = "http://127.0.0.1/user"\nextra-index-url = ["http://127.0.0.1/last"]'
    project.write(tmp_path / "config/uv/uv.toml", user)
    project.write("uv.toml", 'index = [{ url = "own", default = true }, { url = "more" }]')
    monkeypatch.chdir(project.write("src/deep/file", "").parent)
    assert [entry.url for entry in settings.read().locations.searched] == [
        "http://127.0.0.1/variable",
        (project.folder / "more").as_uri(),
        "http://127.0.0.1/last",
        (project.folder / "own").as_uri(),
    ]


@pytest.mark.parametrize("text", ["index = [", "index = [{ name = 'no address' }]", "pip = 1"])
def test_settings_that_cannot_be_read_are_named(project, text):
    project.write("uv.toml", text)
    with pytest.raises(UsageError, match=r"uv\.toml"):
        settings.read()


@pytest.mark.parametrize("way", ["address", "variables", "netrc", "keyring"])
def test_a_login_reaches_the_index_and_no_stack(project, index, monkeypatch, way):
    index.login, url = "me:s3cret", f"{index.url}/simple"
    variables = {
        "address": {"UV_DEFAULT_INDEX": url.replace("//", "//me:s3cret@")},
        "variables": {
            "UV_DEFAULT_INDEX": f"our-index={url}",
            "UV_INDEX_OUR_INDEX_USERNAME": "me",
            "UV_INDEX_OUR_INDEX_PASSWORD": "s3cret",
        },
        "netrc": {"NETRC": project.write("netrc", "machine 127.0.0.1 login me password s3cret")},
        "keyring": {
            "UV_DEFAULT_INDEX": url.replace("//", "//me@"),
            "UV_KEYRING_PROVIDER": "subprocess",
            "PATH": f"{project.folder}:{os.environ['PATH']}",
        },
    }
    project.write("keyring", "#!/bin/sh\necho s3cret").chmod(0o755)
    for name, value in variables[way].items():
        monkeypatch.setenv(name, str(value))
    stack = project.builder().for_pins(["lib==1.1"], [])
    assert stack.versions == {"lib": "1.1", "dep": "1.1"}
    assert "s3cret" not in repr(stack) + project.notes


def test_an_expired_token_is_no_fault_of_a_release(project, index):
    builder = project.builder()
    stack = builder.for_pins(["lib==1.1"], [])
    index.login = "me:new"
    with pytest.raises(MachineError, match="token may have expired"):
        project.install(stack)
    with pytest.raises(MachineError, match="token may have expired"):
        builder.for_pins(["other==1"], [])


def test_a_companys_certificate_is_trusted(project, index, monkeypatch):
    certificate, key = project.folder / "certificate.pem", project.folder / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=index"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *extensions.split(), *files], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    secure = Index()
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    index.mirror_to(secure, "dep")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{secure.url.replace('http', 'https')}/simple")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with secure:
        assert project.builder().for_pins(["dep==1.1"], []).versions == {"dep": "1.1"}


def test_an_extra_place_of_pips_that_fails_stops_nothing(project, index, extra, monkeypatch):
    extra.status = 503
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/simple")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{extra.url}/simple")
    monkeypatch.setenv("PIP_FIND_LINKS", "no-such-folder")
    project.write("requirements.txt", "lib==1.1")
    assert project.installed_from("requirements.txt").keys() == {"lib", "dep"}


def test_a_git_repository_that_wants_a_login_is_no_fault_of_its_package(
    project, extra, monkeypatch
):
    extra.login = "me:s3cret"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    project.write("requirements.txt", f"ours @ git+{extra.url}/ours.git@{'ab' * 20}")
    with pytest.raises(MachineError, match="A git repository refused access: its login is missing"):
        project.stack("requirements.txt")
