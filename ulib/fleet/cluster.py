"""Jobs on a Dask cluster. The workers need ulib, but none of the client's files."""

import asyncio
import hashlib
import platform
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ulib.errors import UlibError, require
from ulib.fleet.dispatch import as_finished, holds, keep, work
from ulib.fleet.packing import Shipment
from ulib.fleet.training import uses_bfloat16

_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_FIRST_WORKER = 15
_SECONDS_FOR_A_REPLACEMENT = 600  # a batch system may have to queue it
_RESUME = "Finished models are in the cache, so running again resumes the work."
_clusters: dict[str, "Cluster"] = {}


class Machine(NamedTuple):
    """What decides a result, beside the job: the code, the devices (best first) and a GPU's precision."""

    software: str
    devices: tuple[str, ...]
    bfloat16: bool


def devices_here() -> tuple[str, ...]:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    return tuple(name for name, found in present.items() if found)


@cache
def _software() -> str:
    """Results are stored under a hash of the client's code, so the workers must run that code."""
    package = Path(__file__).parents[1]
    files = sorted(file for part in ("fleet", "unlearning") for file in (package / part).glob("*.py"))
    code = hashlib.sha256("".join(file.read_text("utf-8") for file in files).encode()).hexdigest()[:8]
    python, release = ".".join(platform.python_version_tuple()[:2]), torch.__version__.partition("+")[0]
    return f"Python {python}, torch {release} and ulib's training code {code}"


@cache
def _this_machine() -> Machine:
    return Machine(_software(), devices_here(), uses_bfloat16(torch.device(devices_here()[0])))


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


def _work(token: str, task: bytes, wanted: Machine, device: str) -> Any:
    _check(_this_machine(), wanted, device.partition(":")[0])  # this worker may have joined late
    return work(token, task, device)


class _Pending(Future[Any]):
    """A Dask future as a standard one. Dask's own adapter logs errors when a job ends as it is cancelled."""

    def __init__(self, remote: Any) -> None:
        super().__init__()
        self._remote = remote
        remote.add_done_callback(self._fetch)

    def _fetch(self, remote: Any) -> None:
        try:
            self.set_result(remote.result())
        except BaseException as error:
            self.set_exception(error)

    def cancel(self) -> bool:
        self._remote.release()
        return True


def connect(address: str) -> "Cluster":
    """The cluster at `address`, on a connection that is made once."""
    if address not in _clusters or _clusters[address].client.status != "running":
        _clusters[address] = Cluster(address)
    return _clusters[address]


class Cluster:
    """A connection to a scheduler, and what its workers have."""

    def __init__(self, address: str) -> None:
        self.address, self._dask = address, require("distributed", "cluster")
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
        best = max(self.machines, key=lambda machine: len(machine.devices))
        self.machine = best._replace(software=_software())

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
                    f"{self.address} --nthreads 1`, or wait until the batch system has."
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

    def map(
        self, function: Callable[[Any, Any], Any], shared: Any, jobs: Sequence[Any], device: str
    ) -> Iterator[tuple[int, Any]]:
        """As `Compute.map`. Dask runs a job again if its worker dies."""
        shipment = Shipment(shared)
        token, staffed = shipment.token, time.monotonic()

        def deliver() -> None:
            answers = self.client.run(holds, token, on_error="ignore")
            if lacking := [worker for worker, held in answers.items() if not held]:
                self.client.run(keep, token, shipment.packed, workers=lacking, on_error="ignore")

        def submit(position: int, again: bool) -> Future[Any]:
            if again or position == 0:
                deliver()
            task = shipment.pack((function, jobs[position]))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")  # a model's weights, sent once
                return _Pending(self.client.submit(_work, token, task, self.machine, device, pure=False))

        def workers() -> int:
            nonlocal staffed
            if count := self.workers():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > _SECONDS_FOR_A_REPLACEMENT:
                raise UlibError(f"Every worker has left {self.address}. {_RESUME}")
            return count

        with self._explained():
            yield from as_finished(submit, len(jobs), workers, lambda left: [one.cancel() for one in left])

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
