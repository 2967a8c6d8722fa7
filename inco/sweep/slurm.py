"""Following a job array that hydra-submitit-launcher has submitted.

submitit asks `sacct` whether a task has ended, up to ten minutes late, and for ever on a cluster
with no accounting. It also stops waiting at the first task that was killed. This asks `squeue`.
"""

import os
import subprocess
import time

from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

from inco.report import terminal
from inco.sweep.folder import SweepFolder

LONGEST_PAUSE = 30  # seconds between two calls of squeue


class Queue(SlurmInfoWatcher):
    def __init__(self, folder: SweepFolder) -> None:
        super().__init__()
        self._folder = folder
        self._tasks: list[str] = []
        self._ended: set[str] = set()
        self._began, self._asked = time.monotonic(), 0.0
        self._announced: set[str] = set()
        SlurmJob.watcher = self

    @property
    def _waiting(self) -> list[str]:
        return [task for task in self._tasks if task not in self._ended]

    @property
    def arrays(self) -> list[str]:
        """Those that still have a task in the queue."""
        return sorted({task.partition("_")[0] for task in self._waiting})

    def register_job(self, job_id: str) -> None:
        """submitit calls this for an array, and then for each task in the order of the jobs."""
        if job_id.endswith("_0") and self._tasks[-1:] == [job_id.removesuffix("_0")]:
            self._tasks.pop()
        if job_id not in self._tasks:
            self._tasks.append(job_id)

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        self._poll()
        return job_id in self._ended

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        return "ENDED" if job_id in self._ended else "PENDING"

    def wait(self) -> None:
        while self._waiting:
            self._poll()
            time.sleep(0.2)

    def _poll(self) -> None:
        now = time.monotonic()
        if now - self._asked < min(max((now - self._began) / 20, 1), LONGEST_PAUSE):
            return
        self._asked = now
        for array in sorted(set(self.arrays) - self._announced):
            self._announced.add(array)
            terminal.say(f"Submitted {len(self._waiting)} job(s) to Slurm as {array}.", "bold")
            terminal.say(f"  Their output is in {self._folder.path / '.submitit'}.")
        # A user's own defaults for squeue could hide a task.
        env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
        answer = subprocess.run(command, env=env, capture_output=True, text=True)
        if answer.returncode == 0:  # a busy controller is asked again later
            queued = set(answer.stdout.split())
            for task in (task for task in self._waiting if task not in queued):
                self._ended.add(task)
                self._report(task)

    def _report(self, task: str) -> None:
        number = self._tasks.index(task)
        self._folder.end(
            number,
            f"Slurm task {task} ended without a result: it was cancelled or killed, as for memory. "
            f"Its output is in {self._folder.path / '.submitit' / task}.",
        )
        job = self._folder.job(number)
        if "error" in job.result:
            terminal.complain(f"job {number}: {job.result['error']}")
        else:
            terminal.say(f"  Job {number}: {job.status}")
