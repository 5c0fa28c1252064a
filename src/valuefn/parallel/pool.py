"""Running independent tasks on this machine's cores, or on a Ray cluster."""

import os
import queue
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import urlsplit

from valuefn.errors import InputError, require
from valuefn.parallel.ray_internals import LOOPBACK, loopback_only

Work = Callable[[Any, Any], Any]

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_WAKE_SECONDS = 0.2
"""No wait is longer, since on Windows Ctrl-C is not noticed during one."""


def share_gpu() -> None:
    """Have JAX, here and in the workers, take GPU memory as it needs it, and not 75% at the start."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a task whose process died."""

    reason: str


class Pool(Protocol):
    cores: int

    def map(self, function: Work, shared: Any, tasks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Each task's position and its `function(shared, task)`, or `Lost`, as they finish."""


@contextmanager
def open_pool(workers: int | None = None, ray: str | None = None) -> Iterator[Pool]:
    """A pool of processes, by default one a core; or the Ray cluster at this address, or a `local` one."""
    share_gpu()
    if ray:
        with _connection(ray, workers) as module:
            yield _Cluster(module)
        return
    import loky

    if (workers := workers or loky.cpu_count()) == 1:
        yield _InProcess()
        return
    options = {"env": _ONE_THREAD, "initializer": _follow_parent, "initargs": (os.getpid(),)}
    processes = _Processes(workers, lambda: loky.ProcessPoolExecutor(1, **options))
    try:
        yield processes
    finally:
        for executor in processes.executors:
            executor.shutdown(kill_workers=True)


class _InProcess:
    cores = 1

    def map(self, function: Work, shared: Any, tasks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        return ((position, function(shared, task)) for position, task in enumerate(tasks))


class _Processes:
    """A pool with one executor a process, so that a crash takes only its own task with it."""

    def __init__(self, cores: int, start: Callable[[], Any]) -> None:
        self.cores, self.start = cores, start
        self.executors = [start() for _ in range(cores)]

    def map(self, function: Work, shared: Any, tasks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        waiting, finished = enumerate(tasks), queue.SimpleQueue[tuple[int, int, Future[Any]]]()

        def give(worker: int) -> None:
            if entry := next(waiting, None):
                future = self.executors[worker].submit(function, shared, entry[1])
                future.add_done_callback(lambda done: finished.put((worker, entry[0], done)))

        for worker in range(self.cores):
            give(worker)
        for _ in tasks:
            worker, position, future = _next_of(finished)
            try:
                result = future.result()
            except BrokenExecutor:
                result, self.executors[worker] = Lost("its process died"), self.start()
            give(worker)
            yield position, result


def _next_of(finished: queue.SimpleQueue[Any]) -> Any:
    while True:
        with suppress(queue.Empty):
            return finished.get(timeout=_WAKE_SECONDS)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end if it is killed."""
    import psutil

    def wait() -> None:
        # Not by getppid: on Windows that never changes, and may be a virtual environment's launcher.
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                threading.Event().wait(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def _connection(address: str, cores: int | None) -> Iterator[Any]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = require("ray", "ray")
    if ray.is_initialized():
        yield ray
        return
    with ExitStack() as stack:
        own: dict[str, Any] = {}
        if address == "local":
            stack.enter_context(loopback_only())
            own = {"num_cpus": cores, "include_dashboard": False, **LOOPBACK}
        elif address != "auto":
            _check_listening(address)
        try:
            ray.init(address, logging_level="error", log_to_driver=False, **own)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
        stack.callback(ray.shutdown)
        yield ray


def _check_listening(address: str) -> None:
    """Refuse an address at which nothing answers. Ray itself would keep trying for minutes."""
    try:
        place = urlsplit(address if "//" in address else f"//{address}")
        socket.create_connection((place.hostname, place.port or 0), timeout=5).close()
    except (OSError, ValueError) as error:
        remedy = "Give HOST:PORT, auto or local."
        raise InputError(f"No Ray cluster answers at {address} ({error}). {remedy}") from error


class _Cluster:
    """A pool on a Ray cluster, which runs a task again if its node is lost."""

    def __init__(self, ray: Any) -> None:
        self.ray, self.cores = ray, max(int(ray.cluster_resources().get("CPU", 1)), 1)

    def map(self, function: Work, shared: Any, tasks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        ray, waiting = self.ray, enumerate(tasks)
        remote, stored, running = ray.remote(max_retries=5)(function), ray.put(shared), dict[Any, int]()
        for _ in tasks:
            while len(running) < 4 * self.cores and (entry := next(waiting, None)):
                running[remote.remote(stored, entry[1])] = entry[0]
            while not (ready := ray.wait(list(running), timeout=_WAKE_SECONDS)[0]):
                pass
            (done,) = ready
            try:
                result = ray.get(done)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                result = Lost(f"its worker was lost ({type(error).__name__})")
            yield running.pop(done), result
