"""Traces real jobs in forks of one Python, which spares each the seconds that its imports take."""

import json
import socket
import subprocess
import tempfile
from pathlib import Path

from driftbisect.cache import traces
from driftbisect.environments.environment import HOOK, with_bytecode
from driftbisect.model.result import Result
from driftbisect.workloads.command.tracing import job_trace
from driftbisect.workloads.command.tracing.comparison import RunComparison
from driftbisect.workloads.command.tracing.traced_run import add_trace

JOBS = Path(__file__).parents[1] / "real" / "traced"


class TracedJobs:
    def __init__(self, python, modules, folder, variables=()):
        self._folder, self._requests, self._reruns = folder, {}, {}
        quiet = {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        self._server = subprocess.Popen(
            [python, JOBS / "forks.py", HOOK.parents[1], *modules],
            env={**with_bytecode(), **quiet, "PYTHONHASHSEED": "0", **dict(variables)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def close(self):
        self._server.communicate()

    def run(self, script, *arguments, ranks=1, path=(), how=None):
        """Return the job's result, with its trace and the verdict of the rules."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        (folder / "trace").mkdir()
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        variables = {"DRIFTBISECT_TRACE": str(folder / "trace"), "DRIFTBISECT_GUARD": str(folder)}
        variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_SIZE"), str(ranks))
        if how:
            (folder / "rerun").write_text(how.text)
            variables |= {**how.variables, "DRIFTBISECT_RERUN": str(folder / "rerun")}
        request = {"folder": str(folder), "variables": variables, "ranks": ranks, "path": path}
        request["arguments"] = [str(JOBS / script), *arguments]
        print(json.dumps(request), file=self._server.stdin, flush=True)
        code, log = int(self._server.stdout.readline()), (folder / "log").read_text()
        result = Result(case="run", outcome="crash" if code else "pass", log=log)
        result.message = log[-3000:] if code else ""
        if not code:
            add_trace(result, folder / "trace", traces.location("forked"), "")
            self._requests.setdefault(result.trace, (script, arguments, ranks, path))
        return result

    def rerun(self, trace, how, attempt=1):
        script, arguments, ranks, path = self._requests[trace]
        if (key := (trace, how.text, attempt)) not in self._reruns:
            self._reruns[key] = self.run(script, *arguments, ranks=ranks, path=path, how=how)
        return self._reruns[key]

    def compare(self, old, new, tolerance=None):
        assert old.trace and new.trace, old.message + new.message
        return RunComparison((old.trace, new.trace), {}, self.rerun, tolerance)


def records(result, kind):
    return job_trace.stored(result.trace).of_kind(kind)
