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
from collections.abc import Sequence
from dataclasses import dataclass

from driftbisect.machine.hardware import Peer
from driftbisect.util.errors import MachineError, UsageError

# The states in which a job is over. In any other it is waiting, running or about to be requeued.
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
# With these, sbatch would not submit exactly one job with our script, and return at once.
_REFUSED = re.compile(r"--(array|clusters?|hold|test-only|wait|wrap)(=.*)?|-[aHMW].*")
# A busy controller fails to answer now and then.
MOST_QUERIES, SECONDS_BETWEEN_QUERIES = 5, 3


@dataclass(frozen=True)
class Job:
    id: int
    state: str
    exit_code: int
    # Why it waits, or why it ended.
    reason: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    def __str__(self) -> str:
        reason = "" if self.reason == "None" else f" ({self.reason})"
        return f"Slurm job {self.id} is {self.state}{reason}"


def parse_options(typed: str) -> list[str]:
    """Split the user's `sbatch` options into words, and refuse those that cannot work."""
    try:
        words = shlex.split(typed)
    except ValueError as error:
        raise UsageError(f"--slurm {typed}: {error}.") from None
    if words and not words[0].startswith("-"):
        raise UsageError(f"--slurm takes options of sbatch, as in '--partition gpu', not {typed}.")
    for word in filter(_REFUSED.fullmatch, words):
        raise UsageError(f"--slurm cannot have {word}, since each probe is one ordinary job.")
    return words


def require() -> None:
    for program in ("sbatch", "squeue", "scancel"):
        if not shutil.which(program):
            raise UsageError(f"--slurm needs {program}, which is not on PATH. Use a login node.")


def submit(name: str, options: Sequence[str], script: str) -> None:
    """Submit the shell script as a job with this name. The script keeps its own log."""
    # Slurm sets this for the job's own GPUs. A value from the login node would be wrong there.
    variables = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    ours = [f"--job-name={name}", "--output=/dev/null", "--error=/dev/null", "--chdir=/"]
    command = ["sbatch", *options, *ours]
    answer = subprocess.run(command, input=script, env=variables, capture_output=True, text=True)
    if answer.returncode:
        is_down = re.search(r"contact slurm controller|timed out", answer.stderr)
        kind = MachineError if is_down else UsageError
        raise kind(f"Slurm refused a job with {shlex.join(options)}:\n{answer.stderr.strip()}")


def find(name: str) -> Job | None:
    """Return the user's latest job of this name. Slurm forgets one some minutes after its end."""
    command = ["squeue", "--noheader", "--states=all", "--all", f"--user={getpass.getuser()}"]
    command += [f"--name={name}", "--Format=JobID:40,State:40,exit_code:40,Reason:200"]
    # Variables such as SQUEUE_PARTITION would hide jobs.
    variables = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    for _ in range(MOST_QUERIES):
        answer = subprocess.run(command, env=variables, capture_output=True, text=True)
        if answer.returncode == 0:
            jobs = map(_job, answer.stdout.splitlines())
            return max(jobs, key=lambda job: job.id, default=None)
        time.sleep(SECONDS_BETWEEN_QUERIES)
    raise MachineError(f"squeue failed: {answer.stderr.strip()}")


def _job(line: str) -> Job:
    number, state, status, reason = line.split(maxsplit=3)
    # Releases of Slurm print either "code:signal", or the status that wait() gives.
    code = int(status.partition(":")[0]) if ":" in status else int(status) >> 8
    return Job(int(number), state, code, reason.strip())


def cancel(name: str) -> None:
    """Cancel the user's jobs of this name, if there are any."""
    command = ["scancel", "--quiet", f"--user={getpass.getuser()}", f"--name={name}"]
    subprocess.run(command, capture_output=True, start_new_session=True)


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
