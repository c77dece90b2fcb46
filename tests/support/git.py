import subprocess


def git(repository, *arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *author, *arguments], cwd=repository, text=True).strip()


def commit(repository, files=None, title="Test"):
    """Write the files, and commit all that is in the folder. Returns the hash."""
    repository.mkdir(exist_ok=True)
    for name, content in (files or {}).items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_bytes(content)
    git(repository, "init", "--initial-branch=main")
    git(repository, "add", ".")
    git(repository, "commit", "--allow-empty", "-m", title)
    return git(repository, "rev-parse", "HEAD")


def add_submodule(repository, source, path):
    git(repository, "init", "--initial-branch=main")
    git(repository, "-c", "protocol.file.allow=always", "submodule", "add", str(source), path)
