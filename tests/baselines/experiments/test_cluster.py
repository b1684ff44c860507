"""A real scheduler and two workers. Dask looks for an outside route only without `--host`."""

import contextlib
import json
import os
import subprocess
import sys
import time
import types

import numpy as np
import psutil
import pytest

from baselines.errors import UsageError
from baselines.experiments import search
from baselines.experiments.pool import Placement
from baselines.experiments.search import Search, run_search
from baselines.experiments.study import Study, run_study
from metrics.predictions import Predictions
from metrics.runs import Record

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
import dask  # noqa: E402

from baselines.experiments.cluster import ClusterPool  # noqa: E402

LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


@pytest.fixture
def start_cluster(tmp_path, wait_for):
    processes = []

    def launch(*arguments, **environment):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        processes.append(subprocess.Popen(command, env=os.environ | environment, cwd=tmp_path))
        return processes[-1]

    def read_address():
        with contextlib.suppress(OSError, ValueError):
            return json.loads((tmp_path / "scheduler.json").read_text())["address"]

    def start(*worker_flags, devices=("", "")):
        scheduler = launch("scheduler", "--port=0", "--scheduler-file=scheduler.json")
        address = wait_for(read_address)
        arguments = ["worker", address, "--no-nanny", "--nthreads=2", *worker_flags]
        workers = [launch(*arguments, CUDA_VISIBLE_DEVICES=names) for names in devices]
        with distributed.Client(address, set_as_default=False, timeout=300) as client:
            client.wait_for_workers(2, timeout=300)
        return types.SimpleNamespace(address=address, scheduler=scheduler, workers=workers)

    yield start
    for process in processes:
        process.kill()
        process.wait()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_search_runs_and_a_study_outlives_a_killed_worker(
    start_cluster, splits, finished_run, tmp_path, wait_for, monkeypatch
):
    cluster, begun = start_cluster(), tmp_path / "begun"
    placement = Placement(scheduler=cluster.address)
    monkeypatch.setattr(search, "_score", lambda *_: float(os.getpid()))
    found = run_search("single", splits, tmp_path / "search", Search(trials=2), placement=placement)
    assert [trial.state for trial in found.trials] == ["finished", "finished"]
    assert found.best.nll != os.getpid()

    submit = ClusterPool.submit

    def submit_and_kill(pool, job, folder):
        def hang_the_first_time():
            if not begun.exists():
                begun.write_text(str(os.getpid()))
                time.sleep(900)
            return job()

        future = submit(pool, hang_the_first_time, folder)
        child = psutil.Process(int(wait_for(lambda: begun.exists() and begun.read_text())))
        (busy,) = [worker for worker in cluster.workers if worker.pid == child.ppid()]
        busy.kill()
        wait_for(lambda: has_ended(child))
        return future

    monkeypatch.setattr(ClusterPool, "submit", submit_and_kill)
    monkeypatch.setattr(
        "baselines.experiments.study.write_report", lambda _, report, scores: report
    )
    whole = finished_run("single")
    names = ("train_epochs", "per_core_batch_size", "base_learning_rate")
    settings = {name: Record.load(whole).config[name] for name in names}
    study = Study(methods="single", seeds=1)
    assert not run_study(
        study, splits, tmp_path / "study", settings=settings, placement=placement
    ).failures
    ours, unbroken = (
        Predictions.load(run / "predictions/test.npz")
        for run in (tmp_path / "study/single/seed_0", whole)
    )
    np.testing.assert_array_equal(ours.logits, unbroken.logits)


def test_each_declared_gpu_gets_one_job_that_ends_with_its_client(
    start_cluster, tmp_path, wait_for
):
    def hold_gpu():
        (tmp_path / f"job {os.environ['CUDA_VISIBLE_DEVICES']} {os.getpid()}").touch()
        time.sleep(900)

    cluster = start_cluster("--resources=GPU=2", "--nthreads=4", devices=("4,5", "6,7"))
    with ClusterPool(cluster.address, None, print) as pool:
        assert pool.slots() == 4
        ((_, outcome),) = pool.run([(0, hold_gpu)], tmp_path / "not_mounted")
        assert "does not see" in outcome.error
        held = [pool.submit(hold_gpu, tmp_path) for _ in range(5)]
        wait_for(lambda: len(list(tmp_path.glob("job *"))) >= 4)
        jobs = [path.name.split() for path in tmp_path.glob("job *")]
        assert sorted(device for _, device, _ in jobs) == ["4", "5", "6", "7"]
        assert not any(future.done() for future in held)
        processes = [psutil.Process(int(pid)) for _, _, pid in jobs]
    wait_for(lambda: all(map(has_ended, processes)))

    short = dask.config.set({"distributed.comm.timeouts.connect": "2s"})
    with ClusterPool(cluster.address, None, print) as pool, short:
        cluster.scheduler.kill()
        cluster.scheduler.wait()
        with pytest.raises(UsageError, match="no longer answers"):
            pool.slots()
