"""The sandbox, against files, a server and processes that these tests set up."""

import socket
import subprocess
import time
import uuid
from pathlib import Path

import psutil
import pytest
from benchmark_data import benchmark, need_sandbox

from inco.errors import UserError
from inco.evals.coding import PROBE, run_tests
from inco.evals.sandbox import Limits, run_python

LIMITS = Limits(seconds=20, memory=2**28, processes=8)


def output(program, limits=LIMITS):
    need_sandbox()
    return run_python(program, b"", limits)


def test_code_sees_no_user_file_and_no_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-secret")
    (tmp_path / "notes").write_text("mine")
    paths = [str(tmp_path / "notes"), __file__, "/etc/passwd"]

    assert output(f"import os; print([os.path.exists(p) for p in {paths}])") == str([False] * 3)
    assert "sk-test" not in output("import os; print(os.environ, open('/proc/1/environ').read())")
    assert "sk-test" not in output("import os; print(os.environ)")


def test_code_writes_only_to_a_small_scratch_folder():
    name = f"/tmp/{uuid.uuid4().hex}"

    assert output(f"print(open('{name}', 'w').write('abc'))") == "3"
    assert not Path(name).exists()
    assert "Read-only" in output("import site; open(site.__file__ + '.new', 'w')")
    assert "No space" in output("for i in range(99): open(f'/tmp/{i}', 'wb').write(bytes(2**20))")


def test_code_cannot_reach_a_server_on_this_machine():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()

        printed = output(f"import socket; socket.create_connection({server.getsockname()})")

    assert "ConnectionRefusedError" in printed


def test_memory_and_processes_are_limited():
    forks = (
        "import os, time\n"
        "for n in range(30):\n"
        "    try: os.fork() or (time.sleep(9), os._exit(0))\n"
        "    except BlockingIOError: break\n"
        "print(n)"
    )

    assert "MemoryError" in output("bytearray(2**29)")
    assert 4 <= int(output(forks)) < LIMITS.processes


def test_no_process_outlives_the_time_limit():
    mark = uuid.uuid4().hex

    def alive():
        return any(mark in str(p.info["cmdline"]) for p in psutil.process_iter(["cmdline"]))

    with pytest.raises(subprocess.TimeoutExpired):
        output(
            f"import os, time; os.fork() or os.setsid(); time.sleep(30) # {mark}", Limits(seconds=1)
        )

    deadline = time.monotonic() + 5
    while alive() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not alive()


def test_a_bad_solution_fails_alone():
    need_sandbox()
    solutions = {
        "def one():\n    import os; os.write(1, b'[]')\n    return 1": True,
        "def one(): return 2": False,
        "def one(:": False,
        "def one():\n    while True: pass": False,
        "def one(): return len(bytearray(2**33)) and 1": False,
        "import os; os._exit(0)": False,
        "import os, posix; posix.kill(os.getppid(), 9)": False,  # ends the harness
    }

    marks = run_tests(PROBE, list(solutions))

    assert {code: mark["passed"] for code, mark in marks.items()} == solutions


def test_a_solution_must_pass_the_added_tests_too():
    need_sandbox()
    problem = PROBE | {"canonical_solution": "def one(x): return x"}
    problem |= {"base_input": [[1]], "plus_input": [[2]]}

    (marks,) = run_tests(problem, ["def one(x): return 1"]).values()

    assert marks == {"passed_base": True, "passed": False}


def test_without_a_working_sandbox_nothing_runs(data, tmp_path, monkeypatch):
    need_sandbox()
    monkeypatch.setenv("PATH", str(tmp_path))
    record = {"id": "HumanEval/0", "solution": f"open({str(tmp_path / 'ran')!r}, 'w')"}

    with pytest.raises(UserError, match=r"bwrap is not on the PATH.*apt-get install bubblewrap"):
        benchmark("humaneval_plus").mark([record], print)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(UserError, match=r"does not start \(No permissions\).*user namespaces"):
        benchmark("humaneval_plus").mark([record], print)
    assert not (tmp_path / "ran").exists()
