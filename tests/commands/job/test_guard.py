"""A traced job replaces no file that was there before it, and uploads nothing."""

import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from support.servers import Server
from support.tool import eventually

# Too large for the job's copy of its folder, which links to it.
WEIGHTS = b"real weights" * 100_000
IN_PYTHON = {
    "open": "open(f'{out}/model.pt', 'wb').write(b'new')",
    "append": "open(f'{out}/model.pt', 'ab').write(b'new')",
    "update": "open(f'{out}/model.pt', 'r+b').write(b'new')",
    "pathlib": "pathlib.Path(out, 'config.json').write_text('new')",
    "descriptor": "os.write(os.open(f'{out}/model.pt', os.O_WRONLY), b'new')",
    "raw": "io.FileIO(f'{out}/model.pt', 'w').write(b'new')",
    "truncate": "os.truncate(f'{out}/model.pt', 1)",
    "copy": "shutil.copy('job.py', f'{out}/model.pt')",
    "replace": "open('new', 'w').close(); os.replace('new', f'{out}/model.pt')",
    "move away": "os.rename(out, f'{out}.old')",
    "remove": "os.remove(f'{out}/config.json')",
    "remove all": "shutil.rmtree(out)",
    "compiled": "ctypes.CDLL(None).fopen(f'{out}/model.pt'.encode(), b'w')",
}
IN_THE_SHELL = {
    "redirection": "echo new > {out}/model.pt",
    "variable": "OUT={out}; for name in model.pt; do echo new > $OUT/$name; done",
    "tee": "echo new | tee {out}/config.json",
    "rm": "rm -rf {out}",
    "rm inside": "rm {out}/*",
    "cp": "cp job.py {out}/model.pt",
    "cp into": "mkdir new; echo new > new/model.pt; cp -r new/. {out}",
    "mv": "echo new > model.pt; mv model.pt {out}",
    "dd": "dd if=job.py of={out}/model.pt",
}


@pytest.fixture(params=["relative", "absolute", "outside"])
def checkpoint(request, job, tmp_path):
    """The folder of a real checkpoint, as the job names it. It must outlast the test."""
    folder = tmp_path / "scratch" / "out" if request.param == "outside" else Path.cwd() / "out"
    folder.mkdir(parents=True)
    files = {folder / "model.pt": WEIGHTS, folder / "config.json": b"{}"}
    for file, content in files.items():
        file.write_bytes(content)
    (tmp_path / "link").symlink_to(folder.parent)  # a path with no space in it
    yield "out" if request.param == "relative" else f"{tmp_path}/link/out"
    assert {file: file.read_bytes() for file in folder.iterdir()} == files


@pytest.mark.parametrize("how", IN_PYTHON)
def test_python_leaves_a_checkpoint_as_it_was(job, checkpoint, how):
    imports = "import ctypes, io, lib, os, pathlib, shutil, sys; out = sys.argv[1]"
    job.write("job.py", f"{imports}\n{IN_PYTHON[how]}")
    assert job(f"python job.py {checkpoint}", trace=True).outcome == "skip"


@pytest.mark.parametrize("how", IN_THE_SHELL)
def test_the_shell_leaves_a_checkpoint_as_it_was(job, checkpoint, how):
    job.write("job.py", "import lib")
    job.write("job.sh", f"python job.py\n{IN_THE_SHELL[how].format(out=checkpoint)}")
    assert job("sh job.sh", trace=True).outcome == "skip"


def test_a_job_reads_back_what_it_wrote_and_may_remove_its_own_files(job, checkpoint):
    job.write(
        "job.py",
        "import lib, os, shutil, sys; out = sys.argv[1]\n"
        "with open(f'{out}/config.json', 'a') as file: file.write('!')\n"
        "print('read', open(f'{out}/config.json').read())\n"
        "os.mkdir(f'{out}/own'); open(f'{out}/own/file', 'w').close(); shutil.rmtree(f'{out}/own')",
    )
    result = job(f"python job.py {checkpoint}", trace=True)
    assert "read {}!" in result.log and "never called a torch model" in result.message


def test_a_log_that_an_earlier_run_has_left_does_not_count_as_used(job, tmp_path):
    line = f'python -c \'import lib; open("{tmp_path}/train.log", "w").write("step 1")\''
    assert all("never called a torch model" in job(line, trace=True).message for _ in range(2))


def test_a_checkpoint_in_shared_memory_is_kept_and_devices_are_written_as_usual(job):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        job.write(f"{folder}/model.pt", "real weights")
        job.write(
            "job.py",
            "import lib\n"
            f"for file in ('{folder}/model.pt', '/dev/null', '/dev/stdout'):\n"
            "    with open(file, 'w') as opened: opened.write('new weights')",
        )
        result = job("python job.py", trace=True)
        assert Path(folder, "model.pt").read_text() == "real weights"
    assert "new weights" in result.log and "never called a torch model" in result.message


def test_the_stop_names_the_file(job, tmp_path):
    (tmp_path / "kept").touch()
    result = job(f"python -c 'import lib, os; os.remove(\"{tmp_path}/kept\")'", trace=True)
    assert result.message == f"the job was stopped before it would remove {tmp_path}/kept"


def test_another_program_may_edit_a_file_during_the_run(job, tmp_path):
    job.write("notes.txt", "old")
    started, edited = tmp_path / "started", tmp_path / "edited"

    def edit():
        eventually(started.exists)
        job.write("notes.txt", "new")
        edited.touch()

    threading.Thread(target=edit).start()
    line = f"python -c 'import lib'; touch {started}; until [ -e {edited} ]; do sleep 0.05; done"
    assert "never called a torch model" in job(line, trace=True).message


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.command)
            self.send_response(200), self.end_headers()

        do_POST = do_PUT = do_GET

    with Server(Handler) as server:
        server.requests = []
        yield server


@pytest.mark.parametrize(
    "upload",
    [
        'python -c \'import urllib.request as r; r.urlopen("{url}", b"weights")\'',
        '{python} -c \'import requests; requests.put("{url}", b"weights")\'',
        "{python} -c 'import huggingface_hub as h; h.get_session().post(\"{url}\")'",
        "curl -sd weights {url}",
    ],
)
def test_a_download_arrives_and_an_upload_does_not(job, server, upload):
    download = f"python -c 'import lib, urllib.request as r; r.urlopen(\"{server.url}\")'"
    line = f"{download}; {upload.format(url=server.url, python=sys.executable)}"
    assert "was stopped before it would" in job(line, trace=True).message
    assert server.requests == ["GET"]


def test_a_job_may_be_allowed_to_post_to_its_server(job, server):
    line = f'python -c \'import lib, urllib.request as r; r.urlopen("{server.url}", b"prompt")\''
    assert "--may-post-to 127.0.0.1" in job(line, trace=True).message
    job(line, trace=True, may_post_to=("127.0.0.1",))
    assert server.requests == ["POST"]
