"""Runs workflows under act, with local stand-ins for third-party actions."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The address under which other repositories find driftbisect.
REPOSITORY, COMMIT = "team/driftbisect", "a" * 40
DATA_FILES = ["known_bugs.toml", "version_matrix.toml"]
STAND_INS = {
    "actions/cache": "cache",
    "actions/checkout": "checkout",
    "actions/download-artifact": "download",
    "actions/upload-artifact": "upload",
    "astral-sh/setup-uv": "nothing",
    "mamba-org/setup-micromamba": "nothing",
    "mikepenz/action-junit-report": "junit",
}
# act contacts outside addresses, so it only ever runs in a network namespace.
WITHOUT_NETWORK = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && "$0" "$@"',
]


@dataclass
class Run:
    # By name. act skips a job that has no runner and calls that success, so these really ran.
    jobs: dict[str, str]
    # The step summaries of all jobs.
    summary: str


def copy_driftbisect(folder):
    for name in ["src", "checks", "ds_configs", ".github"]:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ["action.yml", "pyproject.toml", "README.md", *DATA_FILES]:
        shutil.copy(ROOT / name, folder)
    return folder


def pull_request(base="", head="", author="User"):
    repository = {"full_name": "team/models"}
    return {
        "pull_request": {
            "base": {"repo": repository, "sha": base},
            "head": {"repo": repository, "sha": head},
            "user": {"type": author},
        }
    }


class Act:
    def __init__(self, folder, env, launcher=()):
        """Unless the `launcher` makes a network namespace, this process must be inside one."""
        self.folder, self.env, self.launcher = folder, env, launcher
        self.source = copy_driftbisect(folder / "driftbisect")
        self.artifacts = folder / "artifacts"

    def __call__(self, repository, workflow, event_name, event, *options, **variables):
        if not self.launcher:
            routes = Path("/proc/self/net/route").read_text().splitlines()[1:]
            assert routes == [], "act may only run in a network namespace"
        shutil.rmtree(self.artifacts, ignore_errors=True)
        self.artifacts.mkdir()
        (self.folder / "event.json").write_text(json.dumps(event))
        env = {
            **self.env,
            **variables,
            "ACT_DISABLE_VERSION_CHECK": "1",
            "ARTIFACTS": str(self.artifacts),
            "DOCKER_HOST": f"unix://{self.folder}/none.sock",
            "REPOSITORY_URL": repository.as_uri(),
            "SAVED_CACHES": str(self.folder / "saved-caches"),
            "TOOL_SOURCE": str(self.source),
        }
        command = [*self.launcher, "act", event_name, "-e", self.folder / "event.json"]
        command += ["-W", f".github/workflows/{workflow}.yml", *self._options(), *options]
        done = subprocess.run(command, cwd=repository, env=env, capture_output=True, text=True)
        lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        print(*(line["msg"].rstrip() for line in lines), done.stderr, sep="\n")
        ends = [line for line in lines if "jobResult" in line]
        return Run(
            jobs={line["job"].split("/")[-1].strip(): line["jobResult"] for line in ends},
            summary="".join(line["content"] for line in lines if line.get("command") == "summary"),
        )

    def report(self, artifact):
        return json.loads((self.artifacts / artifact / "report.json").read_text())

    def _options(self):
        options = ["--action-offline-mode", "--no-cache-server", "--no-skip-checkout", "--json"]
        options += ["--concurrent-jobs=1", "-P", "ubuntu-latest=-self-hosted"]
        options += ["--action-cache-path", self.folder / "act"]
        options += ["--local-repository", f"{REPOSITORY}@{COMMIT}={self.source}"]
        text = "".join(file.read_text() for file in self.source.rglob("*.yml"))
        for name, commit in set(re.findall(r"uses: ([\w-]+/[\w-]+)\S*@(\w{40})", text)):
            folder = ROOT / "tests" / "workflows" / "stand-ins" / STAND_INS[name]
            options += ["--local-repository", f"{name}@{commit}={folder}"]
        return options
