"""Checkpoints that neither a kill nor a second job can spoil: each is published by a rename."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist
from transformers import TrainerCallback

from inco.store import publish
from inco.work import Event, Work


class Checkpoints(TrainerCallback):
    def __init__(self, work: Work, passes: int) -> None:
        self._work = work
        of_first_rank = [work.out.with_suffix(".saving")]
        dist.broadcast_object_list(of_first_rank)
        self.private = of_first_rank[0]
        """Where this run's trainer writes, on every node."""
        # ZeRO's files fit one layout only, and so does the place in the data.
        layout = f"ranks{work.machine.world}-zero{work.machine.zero}-passes{passes}"
        self._folder = work.scratch / "checkpoints" / layout

    def latest(self) -> Path | None:
        """The checkpoint to resume from, if any. All ranks call this."""
        published = list(self._folder.parent.glob("*/*"))
        steps = [int(path.name) for path in published if path.parent == self._folder]
        if steps:
            self._work.report(Event(note=f"Training resumes after step {max(steps)}."))
            return self._folder / str(max(steps))
        if published:
            was, now = published[0].parent.name, self._folder.name
            note = f"Training restarts: its checkpoint is for {was}, and this run is {now}."
            self._work.report(Event(note=note))
        return None

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        due = state.global_step % self._work.machine.checkpoint_steps == 0
        control.should_save = due and state.global_step < state.max_steps

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        dist.barrier()
        if not state.is_world_process_zero:
            return
        step = state.global_step
        self._folder.mkdir(parents=True, exist_ok=True)
        publish(self.private / f"checkpoint-{step}", self._folder / str(step))
        for other in list(self._folder.parent.glob("*/*")):
            if other.parent != self._folder or int(other.name) < step:
                with suppress(FileNotFoundError):  # moved first, so that no half of it is found
                    shutil.rmtree(other.rename(self.private / "superseded"))
