import os
import signal
import time

import pytest

from pipelines.errors import LipsyncError
from pipelines.runtime import cluster, pool
from pipelines.runtime.pool import (
    ATTEMPTS,
    Backlog,
    WorkerLost,
    WorkerResources,
    plan_workers,
    run_on_workers,
)
from pipelines.utils import progress


@pytest.mark.parametrize(
    ("nodes", "asked", "expected"),
    [
        ([(0, 0), (4, 0), (2, 0)], {}, [WorkerResources()] * 6),
        ([(16, 0)], {"jobs": 3}, [WorkerResources(5)] * 3),
        ([(2, 0)], {"workers": 5}, [WorkerResources()] * 5),
        ([(8, 1)], {}, [WorkerResources()] * 8),
        ([(4, 2)], {"per_gpu": 4}, [WorkerResources(1, 0.5)] * 4),
        ([(6, 1), (2, 0)], {"per_gpu": 4}, [WorkerResources(1, 0.25)] * 4 + [WorkerResources()] * 4),
    ],
)
def test_every_core_and_gpu_gets_work(nodes, asked, expected, monkeypatch):
    monkeypatch.setattr(cluster, "node_resources", lambda: nodes)
    assert plan_workers(**{"jobs": 100, **asked}) == expected


@pytest.mark.slow
@pytest.mark.usefixtures("embedded_ray")
def test_heavy_jobs_go_first_on_one_thread_and_a_lost_worker_costs_at_most_its_job(tmp_path):
    def work(job):
        with open(tmp_path / job, "a") as tries:
            if tries.write("x") and (job == "deadly" or (job == "unlucky" and tries.tell() == 1)):
                tries.close()
                os._exit(1)
        import cv2

        return cv2.getNumThreads()

    backlog, results = Backlog(["deadly", "light"]), {}
    backlog.add("unlucky", 5)
    for job, result in run_on_workers(lambda: work, backlog, [WorkerResources()]):
        results[job] = result
        if job == "unlucky":
            backlog.add("follower", 5)
    assert list(results) == ["unlucky", "follower", "deadly", "light"]
    assert isinstance(results.pop("deadly"), WorkerLost)
    assert set(results.values()) == {1}
    assert [len((tmp_path / job).read_text()) for job in ("unlucky", "deadly")] == [2, ATTEMPTS]


@pytest.mark.slow
@pytest.mark.usefixtures("embedded_ray")
def test_workers_that_cannot_start_end_the_run_with_the_cause():
    with pytest.raises(LipsyncError, match="no worker could start: a bug in lipsync: ZeroDivisionError"):
        list(run_on_workers(lambda: 1 / 0, Backlog(["job"]), [WorkerResources()]))


@pytest.mark.slow
@pytest.mark.usefixtures("embedded_ray")
def test_a_frozen_worker_and_one_that_waits_for_a_hung_disk_are_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_OF_GRACE", 2)
    os.mkfifo(tmp_path / "hung disk")

    def work(job):
        if not (tried := tmp_path / job).exists():
            tried.touch()
            if job == "freezes":
                os.kill(os.getpid(), signal.SIGSTOP)
            if job == "hangs":
                open(tmp_path / "hung disk").close()
            for _ in range(80):  # progress has no time limit
                time.sleep(0.1)
                progress.heartbeat()
            return "first try"
        return "second try"

    results = run_on_workers(
        lambda: work, Backlog(["freezes", "hangs", "slow"]), [WorkerResources()] * 2, time_limit=3
    )
    assert dict(results) == {"freezes": "second try", "hangs": "second try", "slow": "first try"}
