"""A cluster that cannot finish a job gives one line and status 2, and no endless wait."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import scipy.sparse as sp

distributed = pytest.importorskip("distributed")

# The command with little patience. After its third block it waits until its input is closed.
COMMAND = """import itertools, sys
from spcli import __main__
from spcli.engine import cluster, watchdog
watchdog.PATIENCE_SECONDS = 2
result, blocks = cluster.ClusterWorkers._result, itertools.count()
def interrupted(*arguments):
    if next(blocks) == 3:
        print(flush=True)
        sys.stdin.read()
    return result(*arguments)
cluster.ClusterWorkers._result = interrupted
__main__.main()"""


@pytest.fixture
def cluster(folder):
    """The address, the scheduler's process and that of its only worker."""
    dask = [sys.executable, "-m", "dask"]
    common = ["--host", "127.0.0.1", "--scheduler-file", "scheduler.json", "--no-dashboard"]
    common += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", "--no-nanny", "--nthreads", "1", "--local-directory", "."]
    processes = [
        subprocess.Popen([*dask, *words, *common], stderr=subprocess.DEVNULL)
        for words in (["scheduler", "--port", "0"], worker)
    ]
    try:
        with distributed.Client(scheduler_file="scheduler.json", timeout=60) as client:
            client.wait_for_workers(1, timeout=60)
            address = client.scheduler.address
        yield address, *processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def said_after(mishap, address):
    sp.save_npz("x.npz", sp.random_array((2000, 2000), density=0.01, rng=0).tocsr())
    line = f"matmul x.npz x.npz --max-memory 1M -q -o c.npz --scheduler {address}"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", COMMAND, *line.split()], **pipes) as job:
        try:
            assert job.stdout.readline(), job.stderr.read()
            mishap()
            said = job.communicate(timeout=60)[1].decode()
        finally:
            job.kill()
    assert job.returncode == 2 and said.count("\n") == 1 and not Path("c.npz").exists(), said
    return said


def test_the_last_worker_dies(cluster):
    address, _, worker = cluster
    assert said_after(worker.kill, address) == f"spcli: the scheduler at {address} has no workers\n"


def test_the_worker_runs_short_of_memory(cluster):
    address, *_ = cluster

    def shrink(dask_worker):
        dask_worker.memory_manager.memory_limit = 1

    def mishap():
        with distributed.Client(address) as client:
            client.run(shrink)
            while client.run(lambda dask_worker: dask_worker.status.name).popitem()[1] != "paused":
                time.sleep(0.05)

    assert "is paused for lack of memory" in said_after(mishap, address)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_scheduler_dies_or_falls_silent(cluster, number):
    address, scheduler, _ = cluster
    said = said_after(lambda: os.kill(scheduler.pid, number), address)
    assert said == f"spcli: lost the scheduler at {address}\n"
