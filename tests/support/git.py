import subprocess


def commit(repository, files=None):
    """Write the files, and commit all that is in the folder to main."""
    repository.mkdir(exist_ok=True)
    for name, content in (files or {}).items():
        (repository / name).write_bytes(content)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "--initial-branch=main"], ["add", "."], [*author, "commit", "-mTest"]):
        subprocess.run(["git", *step], cwd=repository, check=True)
