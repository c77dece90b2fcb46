"""Runs ranks on the other nodes of an allocation.

Each of those nodes has an agent: a harness that has imported the stack, and forks a rank for each
connection. On the first node, a worker stands in for that rank, so a case treats all ranks alike.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from .workers import Workers


@dataclass(frozen=True)
class Agent:
    address: str
    port: int
    # Proves to the agent that a connection comes from this harness.
    key: bytes


class NodeLost(Exception):
    """Raised when an agent cannot be started or reached."""


# The agents of the second and later nodes.
agents: list[Agent] = []
# In a worker that stands in for a rank, its connection. The rank lives until that is closed.
_open: list[Connection] = []


@contextlib.contextmanager
def starting_agents(request: dict[str, Any]) -> Iterator[None]:
    """Start an agent on each of the request's nodes. They import the stack while the block runs."""
    key, started = secrets.token_hex(), []
    # Appends from several nodes to one file of events would overwrite each other.
    variables = {name: value for name, value in os.environ.items() if name != "DRIFTBISECT_EVENTS"}
    for number, node in enumerate(request.get("nodes", [])):
        file = Path(f"agent{number}.json").resolve()
        file.write_text(json.dumps({**request, "serve": {"address": node["address"], "key": key}}))
        command = [*node["launcher"], sys.executable, "-u", "-m", "harness", str(file)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, env=variables)
        started.append((node["address"], process.stdout))
    yield
    for address, output in started:
        assert output
        if not (line := output.readline()):
            raise NodeLost(f"the harness did not start on the node {address}")
        agents.append(Agent(address, json.loads(line)["port"], key.encode()))


def serve(address: str, key: str, gpus: list[str]) -> Iterator[dict[str, Any]]:
    """Be an agent: yield the port on which it listens, and then attend to each connection."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # or each rank would leave a zombie
    with Listener((address, 0), backlog=128, authkey=key.encode()) as listener:
        yield {"port": listener.address[1]}
        while True:
            try:
                connection = listener.accept()
            except (AuthenticationError, EOFError, ConnectionError):
                continue
            if os.fork() == 0:
                try:
                    _attend(connection, gpus)
                finally:
                    os._exit(0)
            connection.close()


def call(agent: Agent, function: Callable[[], Any]) -> Any:
    """Call the function in a new process on the agent's node, and return that process's reply."""
    try:
        connection = Client((agent.address, agent.port), authkey=agent.key)
        _open.append(connection)
        connection.send((os.environ["CUDA_VISIBLE_DEVICES"], function))
        reply, log = connection.recv()
    except (OSError, EOFError) as error:
        raise NodeLost(f"lost the node {agent.address}: {error!r}") from error
    os.write(sys.stderr.fileno(), log)
    return reply


def _attend(connection: Connection, gpus: list[str]) -> None:
    """Run one rank until its stand-in hangs up. `gpus` are the addresses on the first node."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    chosen, function = connection.recv()
    # The scheduler chose among the first node's GPUs. Take those in the same places here.
    own = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(gpus)).split(",")
    places = [gpus.index(address) for address in chosen.split(",") if address]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(own[place] for place in places)
    with Workers() as workers:
        workers.start("rank", function)
        workers.wait(math.inf, until=connection.poll)
        if workers.replies:
            connection.send((workers.replies["rank"], workers.log))
            connection.poll(None)
