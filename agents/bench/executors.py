"""Where runs are done: in this process, in several, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections import Counter, deque
from collections.abc import Collection, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any

from agents.bench.parcels import execute_parcels, pack_code, pack_run
from agents.bench.run import Failure, Outcome, Run
from agents.bench.trial import execute
from agents.representations import import_object
from dragonfly_env import InputError

_POLL_SECONDS = 0.25
_CONNECT_SECONDS = 30
_MOST_STAND_INS = 1000


def outcomes(
    runs: Sequence[Run], jobs: int, scheduler: str | None
) -> Generator[tuple[Run, Outcome], None, None]:
    """Yield each run as it ends. A worker has one run at a time, so its death costs only that."""
    if not runs or (jobs == 1 and scheduler is None):
        yield from ((run, execute(run)) for run in runs)
        return
    waiting, deaths = deque(runs), Counter[str]()
    busy: dict[Any, tuple[Run, Future[Outcome]]] = {}
    workers = _Processes(runs, jobs) if scheduler is None else _Cluster(runs, scheduler)
    with closing(workers):
        while waiting or busy:
            for worker in islice((w for w in workers.alive() if w not in busy), len(waiting)):
                run = waiting.popleft()
                busy[worker] = run, workers.submit(worker, run)
            workers.expect(len(waiting))
            # Without POSIX signals, Ctrl-C takes effect only once a wait has ended.
            wait([future for _, future in busy.values()], _POLL_SECONDS, FIRST_COMPLETED)
            time.sleep(0 if busy else _POLL_SECONDS)
            alive = workers.alive()
            for worker in [w for w, (_, future) in busy.items() if future.done() or w not in alive]:
                run, future = busy.pop(worker)
                outcome = _outcome_of(future)
                deaths[run.key] += outcome is None
                if outcome is None and deaths[run.key] < workers.tries:
                    waiting.append(run)
                else:
                    yield run, outcome or Failure(workers.died)


def _outcome_of(future: Future[Outcome]) -> Outcome | None:
    """None stands for the death of the future's worker."""
    if future.cancel() or isinstance(error := future.exception(), BrokenExecutor):
        return None
    return Failure(f"its worker couldn't run it: {error!r}") if error else future.result()


class _Processes:
    """Workers on this machine. Each is a pool of its own, since a crash breaks a whole pool."""

    tries = 1
    died = "its process died: it crashed, or memory ran out"

    def __init__(self, runs: Sequence[Run], jobs: int) -> None:
        self._jobs, self._context = jobs, multiprocessing.get_context("spawn")
        self._lifeline, self._held_end = self._context.Pipe(duplex=False)
        self._own = {name for run in runs for name in run.own_code.values()}
        self._pools: dict[int, ProcessPoolExecutor] = {}
        self._latest: dict[int, Future[Outcome]] = {}

    def alive(self) -> Collection[int]:
        return range(self._jobs)

    def expect(self, count: int) -> None:
        """Their number is fixed, however many runs wait."""

    def submit(self, worker: int, run: Run) -> Future[Outcome]:
        run = replace(run, protocol=None)
        try:
            self._latest[worker] = self._pools[worker].submit(execute, run)
        except (KeyError, BrokenExecutor):  # It has no process yet, or that has died.
            pool = ProcessPoolExecutor(1, self._context, _follow, (self._lifeline, self._own))
            with ExitStack() as undo:
                # A process inherits this block, and so prints no traceback if Ctrl-C comes early.
                if hasattr(signal, "pthread_sigmask"):
                    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                    undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
                self._pools[worker], self._latest[worker] = pool, pool.submit(execute, run)
        return self._latest[worker]

    def close(self) -> None:
        """Idle processes end in good order, and busy ones at once."""
        for worker, future in self._latest.items():
            if future.done():
                self._pools[worker].shutdown()
        self._held_end.close()
        for pool in self._pools.values():
            pool.shutdown()
        self._lifeline.close()


def _follow(lifeline: Connection, own: Collection[str]) -> None:
    """Have this worker end when the command does, be it by Ctrl-C or by `kill -9`."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    for name in own:  # The user may edit it before its runs come up. They report any error.
        with suppress(Exception):
            import_object(name.partition(":")[0])


class _Cluster:
    """Dask's workers. It blames a worker's death on every task there, so each run names one."""

    tries = 2
    died = (
        "2 workers died while running it: it crashed, or memory ran out. Dask gives a worker "
        "only its threads' share of the memory, about 1 GB on a machine with many cores. Start the "
        "workers with more, as in --memory-limit 4GB."
    )

    def __init__(self, runs: Sequence[Run], address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise InputError(
                "a scheduler needs the cluster extra: pip install 'dragonfly-env[cluster]'"
            ) from error
        self._code = pack_code(runs)
        self._stand_ins: list[Any] = []
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, distributed.TimeoutError) as error:
            raise InputError(
                f"no Dask scheduler answers at {address} ({error}). Give the address that "
                "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
            ) from error
        self.alive, self.close = self._client.nthreads, self._client.close

    def expect(self, count: int) -> None:
        """An adaptive cluster grows only for tasks that wait, so post some that no worker takes."""
        del self._stand_ins[count:]
        for _ in range(len(self._stand_ins), min(count, _MOST_STAND_INS)):
            self._stand_ins.append(self._client.submit(int, resources={"stand-in": 1}, pure=False))

    def submit(self, worker: str, run: Run) -> Future[Outcome]:
        executor = self._client.get_executor(workers=[worker], pure=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return executor.submit(execute_parcels, pack_run(run), self._code)
