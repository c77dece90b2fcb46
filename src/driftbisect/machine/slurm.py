"""Submits, watches and cancels Slurm jobs. This is the only module that runs Slurm's commands.

submitit does the same for Python functions, but takes no `sbatch` options as typed, and learns a
job's state from the accounting database, which not every cluster has.
"""

import getpass
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from driftbisect.machine.hardware import Peer
from driftbisect.util import progress
from driftbisect.util.errors import Error, MachineError, UsageError

# The states in which a job is over. In any other it is waiting, running or about to be requeued.
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
# With these, sbatch would not submit exactly one job with our script, and return at once.
_REFUSED = re.compile(r"--(array|clusters?|hold|test-only|wait|wrap)(=.*)?|-[aHMW].*")
# These variables do the same, or keep squeue and scancel from finding our jobs. Slurm sets
# CUDA_VISIBLE_DEVICES for a job's own GPUs, and a value from the login node would be wrong there.
_DROPPED = re.compile(
    r"SBATCH_(ARRAY_INX|CLUSTERS|WAIT)|SLURM_CLUSTERS|(SQUEUE|SCANCEL)_\w+|CUDA_VISIBLE_DEVICES"
)
# For these reasons, a job would wait until an administrator changes a limit.
_NEVER_STARTS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit|MinNodes|MaxNodes)|BadConstraints|QOSMin\w+"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|(QOS|Account)NotAllowed|Invalid(QOS|Account)"
    r"|DependencyNeverSatisfied"
)
# Jobs go on while the controller restarts, which may take long on a large cluster.
SILENT_SECONDS, SECONDS_BETWEEN_QUERIES = 3600, 5


class NoAnswer(Error):
    """Slurm does not say what became of a job. That is no reason to cancel or repeat it."""


@dataclass(frozen=True)
class Job:
    id: int
    state: str
    exit_code: int
    # Why it waits, or why it ended.
    reason: str
    has_account: bool = True

    @property
    def never_starts(self) -> bool:
        # A cluster without accounting says InvalidAccount of jobs that are only waiting.
        if self.reason == "InvalidAccount" and not self.has_account:
            return False
        return self.state == "PENDING" and bool(_NEVER_STARTS.fullmatch(self.reason))

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    def __str__(self) -> str:
        reason = "" if self.reason == "None" else f" ({self.reason})"
        return f"Slurm job {self.id} is {self.state}{reason}"


def parse_options(typed: str, nodes: int | None = None) -> list[str]:
    """Return the words of the user's `sbatch` options, and refuse those that cannot work."""
    try:
        words = shlex.split(typed)
    except ValueError as error:
        raise UsageError(f"--slurm {typed}: {error}.") from None
    if words and not words[0].startswith("-"):
        raise UsageError(f"--slurm takes options of sbatch, as in '--partition gpu', not {typed}.")
    for word in filter(_REFUSED.fullmatch, words):
        raise UsageError(f"--slurm cannot have {word}, since each probe is one ordinary job.")
    for _, value in _given(words, "--export", "--export-file"):
        if value.upper() != "ALL":
            raise UsageError(
                "--slurm cannot choose variables with --export, since results are stored under "
                "those that driftbisect has. Set or unset them before the command."
            )
    if not nodes:
        return words
    return [*_with_gpus_per_node(words, nodes), f"--nodes={nodes}", "--ntasks-per-node=1"]


def _given(words: Sequence[str], *names: str) -> Iterator[tuple[slice, str]]:
    """Yield the place and the value of each option that has one of these names."""
    for place, word in enumerate(words):
        name, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
        if name in names and value:
            yield slice(place, place + 1), value
        elif name in names and words[place + 1 :]:
            yield slice(place, place + 2), words[place + 1]


def _with_gpus_per_node(words: Sequence[str], nodes: int) -> list[str]:
    """Share out --gpus, which is a job's total.

    Slurm might give one node more than another, and a step on one node would ask for them all.
    """
    shared = list(words)
    for place, value in reversed(list(_given(words, "--gpus", "-G"))):
        kind, colon, number = value.rpartition(":")
        if not number.isdigit() or int(number) % nodes:
            raise UsageError(f"--gpus {value} cannot be spread evenly over {nodes} nodes.")
        shared[place] = [f"--gpus-per-node={kind}{colon}{int(number) // nodes}"]
    return shared


def require() -> None:
    for program in ("sbatch", "squeue", "scancel"):
        if not shutil.which(program):
            raise UsageError(f"--slurm needs {program}, which is not on PATH. Use a login node.")


def submit(name: str, options: Sequence[str], script: str) -> None:
    """Submit the shell script as a job with this name. The script keeps its own log."""
    ours = [f"--job-name={name}", "--output=/dev/null", "--error=/dev/null", "--chdir=/"]
    command = ["sbatch", *options, *ours, "--export=ALL"]
    answer = subprocess.run(command, input=script, env=_variables(), capture_output=True, text=True)
    if answer.returncode:
        is_down = re.search(r"contact slurm controller|timed out", answer.stderr)
        kind = MachineError if is_down else UsageError
        raise kind(f"Slurm refused a job with {shlex.join(options)}:\n{answer.stderr.strip()}")


def find(name: str) -> Job | None:
    """Return the user's latest job of this name. Slurm forgets one some minutes after its end."""
    command = ["squeue", "--noheader", "--states=all", "--all", f"--user={getpass.getuser()}"]
    command += [f"--name={name}", "--Format=JobID:40,State:40,exit_code:40,Account:80,Reason:200"]
    deadline = time.monotonic() + SILENT_SECONDS
    while True:
        answer = subprocess.run(command, env=_variables(), capture_output=True, text=True)
        if answer.returncode == 0:
            jobs = map(_job, answer.stdout.splitlines())
            return max(jobs, key=lambda job: job.id, default=None)
        problem = f"squeue failed: {answer.stderr.strip()}"
        # A mistake in a setting or an option does not pass by itself.
        if time.monotonic() > deadline or re.search("fatal:|[Ii]nvalid|unrecognized", problem):
            raise NoAnswer(f"{problem}\nThe jobs go on, and the same command takes them over.")
        progress.update(problem.splitlines()[-1])
        time.sleep(SECONDS_BETWEEN_QUERIES)


def _job(line: str) -> Job:
    number, state, status, account, reason = line.split(maxsplit=4)
    # Releases of Slurm print either "code:signal", or the status that wait() gives.
    code = int(status.partition(":")[0]) if ":" in status else int(status) >> 8
    return Job(int(number), state, code, reason.strip(), account != "(null)")


def cancel(name: str) -> None:
    """Cancel the user's jobs of this name, if there are any."""
    command = ["scancel", "--quiet", f"--user={getpass.getuser()}", f"--name={name}"]
    subprocess.run(command, env=_variables(), capture_output=True, start_new_session=True)


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _DROPPED.fullmatch(name)}


def peers() -> tuple[Peer, ...]:
    """Inside a job, return its nodes other than the first, on which its script runs."""
    _, *names = _scontrol("hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    found = []
    for name in names:
        address = re.findall(r"\bNodeAddr=(\S+)", _scontrol("node", name))[0]
        launcher = ["srun", f"--nodelist={name}", "--nodes=1", "--ntasks=1", "--export=ALL"]
        found.append(Peer(address, [*launcher, "--overlap", "--whole", "--mpi=none"]))
    return tuple(found)


def _scontrol(*subject: str) -> str:
    answer = subprocess.run(["scontrol", "show", *subject], capture_output=True, text=True)
    if answer.returncode:
        raise MachineError(f"scontrol failed: {answer.stderr.strip()}")
    return answer.stdout
