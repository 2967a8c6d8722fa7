"""Checkpoints that neither a kill nor a second job can spoil: each is published by a rename."""

import shutil
from pathlib import Path
from typing import Any

import torch.distributed as dist
from transformers import TrainerCallback

from inco.seals import discard, intact, publish, refuse_if_superseded
from inco.work import Event, Work


class Checkpoints(TrainerCallback):
    def __init__(self, work: Work, passes: int) -> None:
        self._work = work
        of_first_rank = [work.out / "saving"]
        dist.broadcast_object_list(of_first_rank)
        self.private = of_first_rank[0]
        """Where this run's trainer writes, on every node."""
        # ZeRO's files fit one layout only, and so does the place in the data.
        layout = f"ranks{work.machine.world}-zero{work.machine.zero}-passes{passes}"
        self._folder = work.scratch / "checkpoints" / layout

    def latest(self) -> Path | None:
        """The checkpoint to resume from, if any. All ranks call this."""
        chosen = [self._choose() if dist.get_rank() == 0 else None]
        dist.broadcast_object_list(chosen)
        return chosen[0]

    def _choose(self) -> Path | None:
        published = self._published()
        ours = [path for path in published if path.parent == self._folder]
        if whole := list(filter(intact, ours)):
            self._work.report(Event(note=f"Training resumes after step {whole[-1].name}."))
            return whole[-1]
        if published:
            was, now = published[-1].parent.name, self._folder.name
            cause = "damaged" if ours else f"for {was}, and this run is {now}"
            self._work.report(Event(note=f"Training restarts: its checkpoint is {cause}."))
        return None

    def _published(self) -> list[Path]:
        return sorted(self._folder.parent.glob("*/[0-9]*"), key=lambda path: int(path.name))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        due = state.global_step % self._work.machine.checkpoint_steps == 0
        control.should_save = due and state.global_step < state.max_steps

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        dist.barrier()
        if not state.is_world_process_zero:
            return
        step = state.global_step
        refuse_if_superseded(self._work.out)
        self._folder.mkdir(parents=True, exist_ok=True)
        # Quick, or a 9B model's 126 GB would be read back at every checkpoint.
        publish(self.private / f"checkpoint-{step}", self._folder / str(step), quick=True)
        for other in self._published():
            if other != self._folder / str(step):
                discard(other)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            shutil.rmtree(self.private, ignore_errors=True)
