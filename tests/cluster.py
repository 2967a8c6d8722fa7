"""A real Slurm on loopback: one node, with two cores and eight make-believe GPUs."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from servers import free_port

PROGRAMS = ("mungekey", "munged", "slurmctld", "slurmd", "sbatch")
SEARCH_PATH = os.environ["PATH"] + os.pathsep + "/usr/sbin"


def installed():
    return all(shutil.which(name, path=SEARCH_PATH) for name in PROGRAMS)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.2)
    return found


class Cluster:
    def __init__(self, folder):
        self.env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": SEARCH_PATH}

    def run(self, *command):
        env = os.environ | self.env
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout


def _configure(folder):
    host, user = socket.gethostname().partition(".")[0], getpass.getuser()
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthInfo": f"socket={folder}/munge.sock,cred_expire=5",  # a requeued job waits that long
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": f"{folder}/spool",
        "SlurmctldPidFile": f"{folder}/controller.pid",
        "SlurmdPidFile": f"{folder}/node.pid",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
        "GresTypes": "gpu",
        "KillWait": 5,
    }
    lines = [f"{name}={value}" for name, value in settings.items()]
    place = f"NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1"  # ranks meet at its name
    lines.append(f"{place} CPUs=2 RealMemory=16000 Gres=gpu:8")
    lines.append("PartitionName=test Nodes=ALL Default=YES State=UP")
    (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
    for number in range(8):
        (folder / f"gpu{number}").touch()
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-7]\n")


@contextmanager
def slurm():
    # Not under pytest's folder, as a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, ExitStack() as stack:
        folder = Path(name)
        _configure(folder)
        cluster, log = Cluster(folder), stack.enter_context((folder / "log").open("w"))

        def start(*command):
            env = os.environ | cluster.env
            daemon = subprocess.Popen(command, env=env, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        cluster.run("mungekey", "--create", f"--keyfile={folder}/key")
        files = {"key-file": "key", "socket": "munge.sock", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-F", "-f", *(f"--{key}={folder / file}" for key, file in files.items()))
        wait_until((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: cluster.run("sinfo", "-hN", "-o%T").split() == ["idle"], seconds=30)
        try:
            yield cluster
        finally:
            cluster.run("scancel", "--me")
            wait_until(lambda: not cluster.run("squeue", "-h"))
