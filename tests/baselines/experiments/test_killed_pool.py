import os
import signal
import subprocess
import sys

import filelock
import pytest

# A command whose one job holds a lock for ever. It needs no TensorFlow.
COMMAND = """
import pathlib, time, filelock
from baselines.experiments.pool import LocalPool
from sip17_core import flags

def job():
    with filelock.FileLock("lock"):
        pathlib.Path("started").touch()
        time.sleep(900)

def main(given):
    with LocalPool() as pool:
        list(pool.run([(0, job)], pathlib.Path()))

flags.run(main, None)
"""


@pytest.mark.parametrize(
    ("kill", "number", "status", "message"),
    [
        (os.killpg, signal.SIGINT, 130, "Interrupted. Run the same command again to go on."),
        (os.kill, signal.SIGTERM, -15, ""),
        (os.kill, signal.SIGKILL, -9, ""),
    ],
)
def test_no_worker_outlives_its_command(kill, number, status, message, tmp_path, wait_for):
    with subprocess.Popen(
        [sys.executable, "-c", COMMAND],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        wait_for(lambda: (tmp_path / "started").exists() or command.poll() is not None)
        kill(command.pid, number)
        # The worker shares this pipe, so it closes only when both have ended.
        errors = command.communicate(timeout=300)[1]
    assert (command.returncode, errors.strip()) == (status, message)
    with filelock.FileLock(tmp_path / "lock", timeout=60) as lock:
        assert lock.is_locked
