"""Child processes that end when the driver does, however it ends.

Each child reads a pipe that only the driver can write to. When the driver closes it or dies, the
child sees the end of the file and kills its process group. Ranks inherit the pipe through
torchrun, so they need no help from it.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

# For the driver and its children. A user's own setting wins.
ENVIRONMENT = {
    # Huge pages for PyTorch's large CPU tensors: page faults are half of an optimizer step.
    "THP_MEM_ALLOC_ENABLE": "1",
    # No library reports its use.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "WANDB_ERROR_REPORTING": "false",
    # A vLLM engine is on one node. It would listen on the address that leads to the internet.
    "VLLM_HOST_IP": "127.0.0.1",
    # Minutes that ranks wait for one that saves. DeepSpeed's 10 would override transformers' 30.
    "DEEPSPEED_TIMEOUT": "30",
}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@dataclass(frozen=True)
class Child:
    arguments: Sequence[str]
    """What follows `python`."""
    env: Mapping[str, str] = field(default_factory=dict)


def set_environment() -> None:
    os.environ.update(ENVIRONMENT | os.environ)


@contextmanager
def as_only_rank() -> Iterator[None]:
    """Make this process a world of one CPU rank. The libraries' own variables go with ours."""
    before = dict(os.environ)
    os.environ.update(LOOPBACK, DS_ACCELERATOR="cpu", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    os.environ["LOCAL_WORLD_SIZE"] = "1"
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def run_children(children: Sequence[Child], log: Path, poll: Callable[[], None]) -> int:
    """Run until all succeed or one fails, calling `poll` meanwhile. Returns the exit status."""
    lifeline, driver_end = os.pipe()
    # Children run the driver's own copy of inco, also when that is a checkout and not installed.
    package_home = str(Path(__file__).parent.parent)
    search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package_home]))
    running: list[subprocess.Popen[bytes]] = []
    try:
        with log.open("ab") as output:
            for child in children:
                process = subprocess.Popen(
                    [sys.executable, *child.arguments],
                    env={**os.environ, "PYTHONPATH": search_path, **child.env},
                    stdin=lifeline,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
                running.append(process)
        while True:
            codes = [process.poll() for process in running]
            poll()
            if any(codes) or None not in codes:
                return next((code for code in codes if code), 0)
            time.sleep(0.1)
    finally:
        os.close(driver_end)
        os.close(lifeline)
        for process in running:
            with suppress(ProcessLookupError, PermissionError):  # macOS says the second of zombies
                os.killpg(process.pid, signal.SIGKILL)  # also vLLM's engines, which outlive it
            process.wait()


def exit_on_signals() -> None:
    """Have SIGTERM unwind the driver as Ctrl-C does, so that it cleans up."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    report = sys.unraisablehook

    def repeat(ignored: "sys.UnraisableHookArgs") -> None:
        """Python ignores what is raised in a finalizer, and so a signal that arrives in one."""
        numbers: dict[type, int] = {SystemExit: signal.SIGTERM, KeyboardInterrupt: signal.SIGINT}
        if number := numbers.get(ignored.exc_type):
            threading.Timer(0.05, os.kill, [os.getpid(), number]).start()
        else:
            report(ignored)

    sys.unraisablehook = repeat


def die_with_driver() -> None:
    """Call first thing in a child."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. It would map each anew, and fault every page in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)  # never


def return_freed_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
