"""A real `dask scheduler` and two `dask worker` processes on loopback, sharing no files with the client."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import numpy as np
import pytest
import torch

from ulib import UlibError
from ulib.data import Dataset
from ulib.fleet import Compute, Fleet, Recipe, Shadow, cached_map, model_factory
from ulib.fleet.compute import cluster
from ulib.fleet.seeds import seeded
from ulib.loading import load_object
from ulib.unlearning import method

pytest.importorskip("distributed")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_cache")]

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
LOCAL = Compute("cpu", 1, None)
OWN_CODE = """
import time
import numpy as np
import torch

def shake(model, retain, forget, validation):
    for weight in model.parameters():
        weight.data += 0.01 * torch.randn_like(weight)

def slow_square(shared, job):
    time.sleep(0.2)
    return {"square": np.array(job * job), "finished": np.array(time.time())}
"""


@contextmanager
def dask(folder, *arguments):
    """A Dask command in an empty folder, with a cache of its own that it should never need."""
    folder.mkdir()
    environment = {**os.environ, "ULIB_CACHE": str(folder / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def stored(cache):
    return {path: path.read_bytes() for path in cache.glob("store/*/[!.]*")}


def results_agree_with_the_local_run(compute, monkeypatch, tmp_path):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(200, 12, generator=generator), torch.randint(3, (200,), generator=generator)
    data = Dataset("noise", x, y, ("a", "b", "c"))
    shadows = [Shadow(seed, np.arange(seed, 90 + seed), (np.arange(100, 130),)) for seed in range(6)]
    methods = [None, method("finetune", epochs=1), method("own_code:shake")]
    found = []
    for name, where in {"there": compute, "here": LOCAL}.items():
        monkeypatch.setenv("ULIB_CACHE", str(tmp_path / name))
        fleet = Fleet(data, model_factory("mlp", data), Recipe(epochs=2), stack=2, compute=where)
        found.append([one.signal for one in fleet.read(shadows, methods, np.arange(200))])
    np.testing.assert_array_equal(*found)
    assert not np.array_equal(found[0][0], found[0][2])
    assert stored(tmp_path / "there").keys() == {
        tmp_path / "there" / path.relative_to(tmp_path / "here") for path in stored(tmp_path / "here")
    }


def a_training_is_rehearsed_where_it_runs(compute):
    def train(model, loader):
        with Path("rehearsed").open("a") as log:
            log.write("once ")
        return Recipe(epochs=1)(model, loader)

    data = Dataset("ramp", torch.arange(200.0).view(100, 2) / 200, torch.arange(100) % 2, ("a", "b"))
    assert Fleet(data, model_factory("mlp", data), train, compute=compute)._key.durable
    assert [log.read_text() for log in Path().glob("*/rehearsed")] == ["once once "]


def data_is_sent_once(compute, monkeypatch):
    client = cluster.connect(compute.scheduler).client
    scatter = Mock(wraps=client.scatter)

    def where(shared, job):
        time.sleep(0.05)
        return os.getpid(), shared[job]

    with monkeypatch.context() as patch:
        patch.setattr(client, "scatter", scatter)
        for _ in range(2):
            results = dict(compute.map(where, np.arange(100_000), range(12)))
            assert [results[job][1] for job in range(12)] == list(range(12))
    assert len({pid for pid, _ in results.values()} - {os.getpid()}) == 2
    assert scatter.call_count == 1


def threads_of_a_worker_do_not_share_seeds(compute):
    def draws(shared, seed):
        with seeded(seed):
            time.sleep(0.03)
            return np.random.rand(), torch.rand(1).item(), torch.get_num_threads()  # noqa: NPY002

    assert dict(compute.map(draws, None, range(12))) == dict(LOCAL.map(draws, None, range(12)))


def errors_of_jobs_arrive_as_they_are(compute):
    def fail(shared, job):
        raise FileNotFoundError("the job's own")

    with pytest.raises(FileNotFoundError, match="the job's own"):
        list(compute.map(fail, None, range(3)))
    with pytest.raises(UlibError, match="no device 'cuda' on the workers"):
        Compute.choose("cuda", scheduler=compute.scheduler)


def an_exit_spares_the_workers(compute):
    def leave(shared, job):
        sys.exit(0)

    with pytest.raises(UlibError, match=r"leave.* failed: it called sys.exit\(0\)"):
        list(compute.map(leave, None, range(3)))
    assert Compute.choose(scheduler=compute.scheduler).workers == 2


def paused_workers_are_not_waited_for(compute, monkeypatch):
    def become(dask_worker, status):
        dask_worker.status = type(dask_worker.status)[status]

    client = cluster.connect(compute.scheduler).client
    with monkeypatch.context() as patch, pytest.raises(UlibError, match=r"paused a worker.*--memory-limit 0"):
        patch.setattr(cluster, "_SECONDS_FOR_A_PAUSE", 0.5)
        patch.setattr(cluster, "_SECONDS_BETWEEN_CHECKS", 0.1)
        for _ in compute.map(load_object("own_code:slow_square"), None, range(20)):
            client.run(become, status="paused")
    client.run(become, status="running")


def a_killed_client_resumes(compute, monkeypatch, tmp_path):
    monkeypatch.setenv("ULIB_CACHE", str(cache := tmp_path / "killed"))
    script = (
        "import own_code; from ulib.fleet import cached_map; "
        "cached_map(own_code.slow_square, None, range(20), description='')"
    )
    client = subprocess.Popen(
        [sys.executable, "-c", script], env={**os.environ, "ULIB_SCHEDULER": compute.scheduler}
    )
    try:
        wait_until(lambda: len(stored(cache)) >= 2 or client.poll() is not None)
    finally:
        client.kill()
        client.wait()
    before, restart = stored(cache), time.time()
    assert 2 <= len(before) < 20
    results = cached_map(
        load_object("own_code:slow_square"), None, range(20), description="", compute=compute
    )
    assert [int(result["square"]) for result in results] == [job * job for job in range(20)]
    assert sum(result["finished"] < restart for result in results) == len(before)


def a_killed_worker_loses_nothing(compute, worker, monkeypatch):
    """Even if it held the only copy of the data."""
    connection, results = cluster.connect(compute.scheduler), []
    doomed = [at for at, pid in connection.client.run(os.getpid).items() if pid == worker.pid]
    submit, scatter = connection.client.submit, connection.client.scatter
    sent = Mock(side_effect=lambda data, **options: scatter(data, None if results else doomed, **options))

    def first_to_the_doomed(*arguments, **options):
        return submit(
            *arguments, workers=None if results else doomed, allow_other_workers=not results, **options
        )

    with monkeypatch.context() as patch:
        patch.setattr(connection, "_ready", lambda: 1)
        patch.setattr(connection.client, "submit", first_to_the_doomed)
        patch.setattr(connection.client, "scatter", sent)
        for position, result in compute.map(load_object("own_code:slow_square"), "new", range(10)):
            results.append((position, int(result["square"])))
            worker.kill()
            worker.wait()
    assert sorted(results) == [(job, job * job) for job in range(10)]
    assert sent.call_count == 2
    assert Compute.choose(scheduler=compute.scheduler).workers == 1


def a_killed_scheduler_is_named(compute, scheduler):
    with pytest.raises(UlibError, match=f"scheduler at {compute.scheduler} was lost.*resumes"):
        for _ in compute.map(load_object("own_code:slow_square"), None, range(20)):
            scheduler.kill()


def test_a_cluster_from_start_to_collapse(monkeypatch, tmp_path):
    """One test, because a cluster takes seconds to start and the later steps destroy it."""
    (tmp_path / "own_code.py").write_text(OWN_CODE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(cluster, "_clusters", {})
    card = tmp_path / "scheduler.json"
    with dask(tmp_path / "scheduler", "scheduler", "--port", "0", "--scheduler-file", str(card)) as scheduler:
        wait_until(lambda: card.exists() and card.read_text().rstrip().endswith("}"))
        address = json.loads(card.read_text())["address"]
        with monkeypatch.context() as patch, pytest.raises(UlibError, match="has no workers"):
            patch.setattr(cluster, "_SECONDS_FOR_A_FIRST_WORKER", 0.2)
            Compute.choose(scheduler=address)

        monkeypatch.setattr(cluster, "_SECONDS_FOR_A_FIRST_WORKER", 180)
        worker = ["worker", address, "--no-nanny", "--memory-limit", "0", "--nthreads"]
        with dask(tmp_path / "first", *worker, "1") as first, dask(tmp_path / "second", *worker, "3"):
            client = cluster.connect(address).client
            try:
                client.wait_for_workers(2, timeout=180)
                compute = Compute.choose(scheduler=address)
                assert compute == Compute("cpu", 2, address)
                results_agree_with_the_local_run(compute, monkeypatch, tmp_path)
                a_training_is_rehearsed_where_it_runs(compute)
                data_is_sent_once(compute, monkeypatch)
                threads_of_a_worker_do_not_share_seeds(compute)
                errors_of_jobs_arrive_as_they_are(compute)
                an_exit_spares_the_workers(compute)
                paused_workers_are_not_waited_for(compute, monkeypatch)
                a_killed_client_resumes(compute, monkeypatch, tmp_path)
                a_killed_worker_loses_nothing(compute, first, monkeypatch)
                a_killed_scheduler_is_named(compute, scheduler)
            finally:
                client.close()
                sys.modules.pop("own_code", None)
    assert not list(tmp_path.glob("*/cache/store"))


def test_an_unreachable_scheduler_fails_in_time_and_says_so(monkeypatch):
    assert cluster._SECONDS_TO_CONNECT + cluster._SECONDS_FOR_A_FIRST_WORKER < 30
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(UlibError, match=f"No Dask scheduler answers at {address}"):
            Compute.choose(scheduler=address)
        silent.listen()
        with pytest.raises(UlibError, match="No Dask scheduler answers"):
            Compute.choose(scheduler=address)
    with pytest.raises(UlibError, match="No Dask scheduler answers"):
        Compute.choose(scheduler="nonsense://127.0.0.1")


@pytest.fixture
def pretend(monkeypatch):
    """Connect to workers that report these `(devices, bfloat16)`, from a client without a GPU."""
    monkeypatch.setattr(cluster, "_clusters", {})
    monkeypatch.setattr(cluster.Cluster, "_greet", AsyncMock())
    monkeypatch.setattr("ulib.fleet.compute.devices_here", lambda: ("cpu",))

    def choose(*workers, software=None, device="auto"):
        machines = {
            n: cluster.Machine(software or cluster._software(), *one) for n, one in enumerate(workers)
        }
        client = Mock(**{"run.return_value": machines, "nthreads.return_value": machines})
        monkeypatch.setattr("distributed.Client", lambda *_, **__: client)
        return Compute.choose(device, scheduler="pretend://cluster")

    return choose


def test_device_and_precision_are_the_workers(pretend):
    data = Dataset("zeros", torch.zeros(4, 2), torch.zeros(4).long(), ("a", "b"))
    keys = set()
    for bfloat16, device in [(True, "auto"), (False, "auto"), (True, "cpu")]:
        compute = pretend(*[(("cuda", "cpu"), bfloat16)] * 3, device=device)
        on_gpu = device == "auto"
        assert (compute.device, compute.workers) == ("cuda" if on_gpu else "cpu", 3)
        assert (compute.bfloat16, compute.local_device) == (bfloat16 and on_gpu, "cpu")
        keys.add(Fleet(data, model_factory("mlp", data), Recipe(epochs=1), compute=compute)._key)
    assert len(keys) == 3


def test_stacks_are_sized_to_the_smallest_gpu_of_the_workers(pretend):
    data, sizes = Dataset("zeros", torch.zeros(4, 2), torch.zeros(4).long(), ("a", "b")), []
    for least in (2**20, 2**36):
        compute = pretend((("cuda", "cpu"), True, 2**37), (("cuda", "cpu"), True, least))
        sizes.append(Fleet(data, model_factory("mlp", data), Recipe(epochs=1), compute=compute).stack)
        cluster._clusters.clear()
    assert sizes[0] < 24 < sizes[1]


def test_workers_whose_results_would_differ_are_refused(pretend):
    new, old, none = (("cuda", "cpu"), True), (("cuda", "cpu"), False), (("cpu",), False)
    with pytest.raises(UlibError, match="no cuda device"):
        pretend(none, new)
    with pytest.raises(UlibError, match="one kind of GPU"):
        pretend(new, old)
    with pytest.raises(UlibError, match="A worker has torch 1"):
        pretend(none, software="torch 1")
    assert pretend(none, new, old, device="cpu").workers == 3
