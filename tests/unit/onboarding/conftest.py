from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a repository's files into the current folder, and returns their paths."""
    monkeypatch.chdir(tmp_path)

    def run(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return sorted(map(Path, files))

    return run
