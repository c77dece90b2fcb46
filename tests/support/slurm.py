"""A real Slurm with two nodes, on this machine.

Its daemons have a network namespace of their own, with nothing but loopback. So they accept no
outside connection, and jobs have no network, as on many clusters. Wrappers take Slurm's commands
into that namespace. The nodes also have a mount of their own, which hides one folder from them.
"""

import os
import shutil
import subprocess

from support.tool import eventually

CONFIG = """ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
GresTypes=gpu
ReturnToService=2
KillWait=2
MessageTimeout=2
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
NodeName=node1 NodeHostname=login NodeAddr=127.0.0.1 Port=17001 CPUs=2 Gres=gpu:2
NodeName=node2 NodeHostname=login NodeAddr=127.0.0.1 Port=17002 CPUs=2 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=short Nodes=ALL MaxTime=1 State=UP
"""
# Slurm looks up only those kinds of address that the machine has besides 127.0.0.1.
START = """set -e
hostname login
ip link set lo up
ip address add 10.0.0.1/32 dev lo
mount -t tmpfs none "$1/hidden"
while :; do slurmctld -D || :; while [ -e "$1/down" ]; do sleep 0.2; done; done &
slurmd -D -N node1 &
slurmd -D -N node2 &
wait
"""
COMMANDS = ("sbatch", "scancel", "scontrol", "sinfo", "squeue")


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        self.hidden = folder / "hidden"
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf"), "GLOO_SOCKET_IFNAME": "lo"}

    def __enter__(self):
        for name in ("state", "spool-node1", "spool-node2", "hidden", "bin"):
            (self.folder / name).mkdir()
        (self.folder / "slurm.conf").write_text(CONFIG.format(folder=self.folder))
        # Slurm hands out any files as GPUs.
        for name in ("gpu0", "gpu1"):
            (self.folder / name).touch()
        (self.folder / "gres.conf").write_text(f"Name=gpu File={self.folder}/gpu[0-1]\n")
        # Ending the first process of a PID namespace ends every daemon and job.
        isolated = ["unshare", "--net", "--uts", "--mount-proc", "--pid", "--kill-child"]
        self._daemons = subprocess.Popen(
            [*isolated, "sh", "-c", START, "sh", self.folder],
            env=os.environ | self.variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        # Inside a job, the wrappers have nowhere to go.
        enter = f'$([ -n "$SLURM_JOB_ID" ] || echo nsenter --target {self._daemons.pid} --net)'
        for name in COMMANDS:
            wrapper = self.folder / "bin" / name
            wrapper.write_text(f'#!/bin/sh\nexec {enter} {shutil.which(name)} "$@"\n')
            wrapper.chmod(0o755)
        self.variables["PATH"] = f"{self.folder / 'bin'}:{os.environ['PATH']}"
        eventually(lambda: self("sinfo", "-hN", "-pmain", "-o%t").split() == ["idle"] * 2)
        return self

    def __exit__(self, *exception):
        self._daemons.kill()
        self._daemons.wait()

    def __call__(self, *command):
        variables = os.environ | self.variables
        return subprocess.run(command, env=variables, capture_output=True, text=True).stdout

    def jobs(self, states="all"):
        """Return the ids of the jobs in these states."""
        return set(self("squeue", "-h", f"--states={states}", "-o%i").split())
