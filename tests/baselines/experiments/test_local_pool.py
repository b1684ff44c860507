import os
import signal

import psutil

from baselines.errors import DivergedError
from baselines.experiments.pool import LocalPool


def test_one_process_serves_job_after_job_and_ends_with_the_pool(tmp_path):
    with LocalPool() as pool:
        pids = {outcome.value for _, outcome in pool.run(enumerate([os.getpid] * 3), tmp_path)}
    (pid,) = pids
    assert pid != os.getpid()
    assert not psutil.pid_exists(pid)


def test_a_crash_is_retried_once_and_does_not_stop_other_jobs(tmp_path):
    def always():
        os.kill(os.getpid(), signal.SIGKILL)

    def once():
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            always()
        print("Printing does no harm.", flush=True)
        return "second attempt"

    with LocalPool() as pool:
        outcomes = dict(pool.run([("always", always), ("once", once)], tmp_path))
    assert "process died" in outcomes["always"].error
    assert outcomes["once"].value == "second attempt"


def test_divergence_is_told_apart_and_not_retried(tmp_path):
    def diverge():
        (tmp_path / "tried").touch(exist_ok=False)
        raise DivergedError("It exploded.")

    with LocalPool() as pool:
        ((_, outcome),) = pool.run([(0, diverge)], tmp_path)
    assert (outcome.diverged, outcome.error) == (True, "It exploded.")
