"""Running Python under bubblewrap: no network, no user files, and limits on all that it uses."""

import os
import shutil
import site
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from inco.errors import UserError

SYSTEM = ("/usr", "/bin", "/lib", "/lib64")
PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()  # not a venv's copy
SCRATCH_BYTES = 2**26
SPARE_USERS = range(61184, 65520)  # the ids that systemd sets aside for short-lived users
HOW_TO_GET = (
    "Model-written code runs only inside bubblewrap 0.7 or later, on Linux. Install it (`apt-get "
    "install bubblewrap`, or on an older system `conda install -c conda-forge bubblewrap`); in a "
    "container, allow user namespaces. Or leave out humaneval_plus and mbpp_plus."
)


@dataclass(frozen=True, kw_only=True)
class Limits:
    seconds: float
    """On the clock."""
    memory: int = 4 * 2**30
    """Bytes per process, as evalplus has it."""
    processes: int = 8


def run_python(program: str, stdin: bytes, limits: Limits) -> str:
    """What the program prints. At the time limit it is killed, and `TimeoutExpired` is raised."""
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise UserError(f"bwrap is not on the PATH. {HOW_TO_GET}")
    isolation, switch_user = _isolation()
    rlimits = f"--as={limits.memory}", f"--nproc={limits.processes}", f"--fsize={SCRATCH_BYTES}"
    python = [str(PYTHON), "-S", "-c", program]
    inside = [*switch_user, "prlimit", *rlimits, "--core=0", *python]
    environment = {  # bubblewrap's own shows in /proc, so `--clearenv` would not hide the user's
        "PATH": "/usr/bin:/bin",
        "PYTHONPATH": os.pathsep.join(_package_folders()),
        "PYTHONHASHSEED": "0",
        "OMP_NUM_THREADS": "1",
    }
    with TemporaryFile() as output:  # unlike a pipe, a file is held to the limit on size
        subprocess.run(
            [bwrap, *isolation, *_files(), *inside],
            input=stdin,
            stdout=output,
            stderr=output,
            env=environment,
            timeout=limits.seconds,
            check=False,
        )
        output.seek(0)
        return output.read().decode(errors="replace").strip()


def _isolation() -> tuple[list[str], list[str]]:
    """bubblewrap's options, and the command that gives up root inside.

    Root is exempt from the limit on processes, so each of its sandboxes gets a user of its own.
    """
    options = ["--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    if os.geteuid() != 0:
        return [*options, "--unshare-all"], []
    user = SPARE_USERS[threading.get_native_id() % len(SPARE_USERS)]
    options += [f"--unshare-{space}" for space in ("ipc", "pid", "net", "uts", "cgroup-try")]
    options += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    ids = f"--reuid={user}", f"--regid={user}"
    return options, ["setpriv", *ids, "--clear-groups", "--inh-caps=-all", "--no-new-privs"]


def _files() -> list[str]:
    """The system and Python, read-only, and two small scratch folders."""
    options = ["--proc", "/proc", "--dev", "/dev"]
    for scratch in ("/tmp", "/dev/shm"):
        options += ["--perms", "1777", "--size", str(SCRATCH_BYTES), "--tmpfs", scratch]
    for folder in (*SYSTEM, *_python_folders(), *_package_folders()):
        options += ["--dir", str(Path(folder).parent), "--ro-bind-try", folder, folder]
    return [*options, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"]


def _python_folders() -> list[str]:
    """Not the whole prefix, which may be a home folder."""
    return [str(PYTHON), *(str(PYTHON.parent.parent / name) for name in ("lib", "lib64"))]


def _package_folders() -> list[str]:
    own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return own + site.getsitepackages()
