"""Checkpoints that a kill cannot spoil: only one that has been marked whole is resumed from."""

import shutil
from pathlib import Path
from typing import Any

import torch.distributed as dist
from transformers import TrainerCallback

from inco.store import flush
from inco.work import Event, Work

WHOLE = "whole"


class Checkpoints(TrainerCallback):
    def __init__(self, work: Work, passes: int) -> None:
        self._work = work
        # ZeRO's files fit one layout only, and so does the place in the data.
        layout = f"ranks{work.machine.ranks}-zero{work.machine.zero}-passes{passes}"
        self.folder = work.scratch / "checkpoints" / layout

    def latest(self) -> Path | None:
        """The checkpoint to resume from, if any. All ranks call this."""
        marks = list(self.folder.parent.glob(f"*/*/{WHOLE}"))
        steps = [int(m.parent.name.split("-")[1]) for m in marks if self.folder in m.parents]
        dist.barrier()
        if steps:
            self._work.report(Event(note=f"Training resumes after step {max(steps)}."))
            return self.folder / f"checkpoint-{max(steps)}"
        if marks:
            was, now = marks[0].parent.parent.name, self.folder.name
            note = f"Training restarts: its checkpoint is for {was}, and this run is {now}."
            self._work.report(Event(note=note))
        return None

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        due = state.global_step % self._work.machine.checkpoint_steps == 0
        control.should_save = due and state.global_step < state.max_steps

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        dist.barrier()
        if state.is_world_process_zero:
            saved = self.folder / f"checkpoint-{state.global_step}"
            flush(saved)
            (saved / WHOLE).touch()
            for older in set(self.folder.parent.glob("*/checkpoint-*")) - {saved}:
                (older / WHOLE).unlink(missing_ok=True)
                shutil.rmtree(older)
        dist.barrier()
