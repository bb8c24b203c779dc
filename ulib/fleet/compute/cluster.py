"""Jobs on a Dask cluster. The workers need ulib, but none of the client's files."""

import asyncio
import hashlib
import platform
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ulib.errors import UlibError, require
from ulib.fleet.compute.shipping import KEPT, Shipment, unpack_and_run
from ulib.fleet.training import has_bfloat16

_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_FIRST_WORKER = 15
_SECONDS_FOR_A_REPLACEMENT = 600  # a batch system may have to queue it
_SECONDS_FOR_A_PAUSE = 60
_SECONDS_BETWEEN_CHECKS = 2
_MOST_DELIVERIES = 4  # of the same data, with no job finished between them
_RESUME = "Finished models are in the cache, so running again resumes the work."
_clusters: dict[str, "Cluster"] = {}


class Machine(NamedTuple):
    """What decides a result, beside the job: the code, the devices (best first), a GPU's precision, and
    its free bytes, which size the stacks."""

    software: str
    devices: tuple[str, ...]
    bfloat16: bool
    memory: int = 0


def devices_here() -> tuple[str, ...]:
    present = {"cuda": torch.cuda.is_available(), "cpu": True, "mps": torch.backends.mps.is_available()}
    return tuple(name for name, found in present.items() if found)


@cache
def _software() -> str:
    """Results are stored under a hash of the client's code, so the workers must run that code."""
    package = Path(__file__).parents[2]
    parts = ("fleet", "tasks", "unlearning")
    files = sorted(file for part in parts for file in (package / part).rglob("*.py"))
    code = hashlib.sha256("".join(file.read_text("utf-8") for file in files).encode()).hexdigest()[:8]
    python = ".".join(platform.python_version_tuple()[:2])
    release = torch.__version__.partition("+")[0]
    return f"Python {python}, torch {release} and ulib's training code {code}"


@cache
def _this_machine() -> Machine:
    best = torch.device(devices_here()[0])
    memory = torch.cuda.mem_get_info()[0] if best.type == "cuda" else 0
    return Machine(_software(), devices_here(), has_bfloat16(best), memory)


def _check(machine: Machine, wanted: Machine, kind: str) -> None:
    if machine.software != wanted.software:
        raise UlibError(
            f"A worker has {machine.software}, and this machine has {wanted.software}. Install the same "
            "versions on both, and restart the workers."
        )
    if kind not in machine.devices:
        raise UlibError(f"A worker has no {kind} device. Give every worker one, or choose the device cpu.")
    if kind == "cuda" and machine.bfloat16 != wanted.bfloat16:
        raise UlibError("Only some of the workers' GPUs have bfloat16. Use one kind of GPU in a cluster.")


def _check_and_run(wanted: Machine, token: str, packed: bytes, task: bytes, device: str) -> Any:
    _check(_this_machine(), wanted, device.partition(":")[0])  # this worker may have joined late
    return unpack_and_run(token, packed, task, device)


def connect(address: str) -> "Cluster":
    """The cluster at `address`, on a connection that is made once."""
    if address not in _clusters or _clusters[address].client.status != "running":
        _clusters[address] = Cluster(address)
    return _clusters[address]


class Cluster:
    """A connection to a scheduler, and what its workers have."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._dask = require("distributed", "cluster")
        self._scattered: dict[str, Any] = {}
        self._deliveries = 0
        self._active = time.monotonic()
        try:
            with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs an event loop
                thread.submit(asyncio.run, self._greet()).result()
            self.client = self._dask.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError, EOFError) as error:
            raise UlibError(
                f"No Dask scheduler answers at {address}. Start one with `dask scheduler` and give the "
                "address that it prints, such as tcp://HOST:8786, or leave the scheduler out to work here."
            ) from error
        try:
            self.machines = self._survey()
        except BaseException:
            self.client.close()
            raise
        best = max(self.machines, key=lambda machine: "cuda" in machine.devices)
        memory = min((machine.memory for machine in self.machines if machine.memory), default=0)
        self.machine = best._replace(software=_software(), memory=memory)

    async def _greet(self) -> None:
        """Dask's client would wait for ever on a port that accepts a connection and then stays silent."""
        options = self._dask.Security().get_connection_args("client")
        line = await asyncio.wait_for(self._dask.comm.connect(self.address, **options), _SECONDS_TO_CONNECT)
        await line.close()

    def _survey(self) -> list[Machine]:
        with self._explained():
            try:
                self.client.wait_for_workers(1, timeout=_SECONDS_FOR_A_FIRST_WORKER)
                return list(self.client.run(_this_machine).values())
            except TimeoutError as error:
                raise UlibError(
                    f"The scheduler at {self.address} has no workers. Start some with `dask worker "
                    f"{self.address} --nthreads 1 --memory-limit 0`, or wait until the batch system has."
                ) from error
            except (ImportError, AttributeError) as error:
                raise UlibError(
                    f"A worker of {self.address} cannot import this ulib ({error}). Install it there."
                ) from error

    def require(self, kind: str) -> None:
        """Refuse workers that lack this kind of device, or whose results would differ."""
        try:
            for machine in self.machines:
                _check(machine, self.machine, kind)
        except UlibError:
            self.client.close()  # so that the next attempt looks again
            raise

    def workers(self) -> int:
        with self._explained():
            return len(self.client.nthreads())

    def _ready(self) -> int:
        """How many workers take jobs. Raises once nothing has run for long, and nothing will."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        ready = sum(worker["status"] == "running" for worker in workers.values())
        paused = any(worker["status"] == "paused" for worker in workers.values())
        busy = any(worker["metrics"].get("task_counts", {}).get("executing") for worker in workers.values())
        if busy or (ready and not paused):
            self._active = time.monotonic()
        idle = time.monotonic() - self._active
        if paused and idle > _SECONDS_FOR_A_PAUSE:
            raise UlibError(
                f"Dask has paused a worker of {self.address} near its memory limit, and cannot free what "
                f"ulib holds there. Start the workers with `--memory-limit 0`, or a higher one. {_RESUME}"
            )
        if idle > _SECONDS_FOR_A_REPLACEMENT:
            raise UlibError(f"Every worker has left {self.address}. {_RESUME}")
        return ready

    def map(
        self, function: Callable[[Any, Any], Any], shared: Any, jobs: Sequence[Any], device: str
    ) -> Iterator[tuple[int, Any]]:
        """As `Compute.map`, with two jobs a worker under way. Dask runs a job again if its worker dies."""
        shipment = Shipment(shared)
        waiting = deque(range(len(jobs)))
        running: dict[Any, int] = {}
        self._deliveries = 0
        self._active = time.monotonic()
        with self._explained():
            try:
                while waiting or running:
                    workers = self._ready()
                    while waiting and len(running) < 2 * workers:
                        task = shipment.pack((function, jobs[waiting[0]]))
                        running[self._submit(shipment, task, device)] = waiting.popleft()
                    for future in self._finished(list(running)):
                        position = running.pop(future)
                        if future.cancelled():  # the only copy of the data died with its worker
                            waiting.appendleft(position)
                        else:
                            yield position, future.result()
                            self._deliveries = 0
                            self._active = time.monotonic()
            finally:
                for future in running:
                    future.release()

    def _submit(self, shipment: Shipment, task: bytes, device: str) -> Any:
        held = self._scattered.pop(shipment.token, None)
        if held is None or held.status != "finished":
            self._deliveries += 1
            if self._deliveries > _MOST_DELIVERIES:
                raise UlibError(f"Worker after worker died with the data, which may not fit. {_RESUME}")
            # Dask favours the workers that have a job's data, so all of them get it.
            held = self.client.scatter(shipment.packed, hash=False, broadcast=True)
        self._scattered = dict([*self._scattered.items(), (shipment.token, held)][-KEPT:])
        arguments = self.machine, shipment.token, held, task, device
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a model's weights, sent once
            return self.client.submit(_check_and_run, *arguments, pure=False)

    def _finished(self, futures: list[Any]) -> list[Any]:
        """Those that end within a short wait, results first, so that a failure costs no finished work."""
        if not futures:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
        with suppress(TimeoutError):
            next(self._dask.as_completed(futures, self.client.loop, timeout=_SECONDS_BETWEEN_CHECKS), None)
        return sorted((one for one in futures if one.done()), key=lambda one: one.status != "finished")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._dask.KilledWorker as error:
            raise UlibError(
                f"One job killed several workers in a row, most likely for lack of memory. {_RESUME}"
            ) from error
        except Exception as error:
            cut = isinstance(error, CancelledError | self._dask.comm.CommClosedError)
            if not cut and self.client.status == "running":
                raise
            raise UlibError(
                f"The connection to the scheduler at {self.address} was lost. {_RESUME}"
            ) from error
