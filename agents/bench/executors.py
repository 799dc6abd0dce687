"""Where runs are done: in this process, in several, or on a Dask cluster."""

import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from agents.bench.run import Failure, News, Outcome, Run, is_own
from agents.bench.tasks import NamedTask
from agents.bench.trial import ONE_RUN_AT_A_TIME, execute
from agents.representations import import_object
from dragonfly_env import InputError
from dragonfly_env.codes import SparseCode
from dragonfly_env.frames import Footage

_POLL_SECONDS = 0.25
_CONNECT_SECONDS = 30
_MOST_STAND_INS = 1000
_lifeline: Connection  # In a worker process, its line to the command.


def outcomes(
    runs: Sequence[Run], jobs: int, scheduler: str | None, tell: Callable[[News], Any], saves: bool
) -> Generator[tuple[Run, Outcome], None, None]:
    """Yield each run as it ends. A worker has one run at a time, so its death costs only that."""
    if not runs or (jobs == 1 and scheduler is None):
        yield from ((run, execute(run, tell, saves)) for run in runs)
        return
    waiting, deaths = deque(runs), Counter[str]()
    busy: dict[Any, tuple[Run, Future[Outcome]]] = {}
    workers = _Processes(runs, jobs) if scheduler is None else _Cluster(runs, scheduler)
    with closing(workers):
        while waiting or busy:
            for worker in islice((w for w in workers.alive() if w not in busy), len(waiting)):
                run = waiting.popleft()
                busy[worker] = run, workers.submit(worker, run, saves)
            workers.expect(len(waiting))
            # Without POSIX signals, Ctrl-C takes effect only once a wait has ended.
            wait([future for _, future in busy.values()], _POLL_SECONDS, FIRST_COMPLETED)
            time.sleep(0 if busy else _POLL_SECONDS)
            alive = workers.alive()
            ended = [w for w, (_, future) in busy.items() if future.done() or w not in alive]
            for news in workers.news():
                tell(news)
            for worker in ended:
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
        self._lifeline, self._held_end = self._context.Pipe()
        self._own = {name for run in runs for name in run.own_code.values()}
        self._pools: dict[int, ProcessPoolExecutor] = {}
        self._latest: dict[int, Future[Outcome]] = {}

    def alive(self) -> Collection[int]:
        return range(self._jobs)

    def expect(self, count: int) -> None:
        """Their number is fixed, however many runs wait."""

    def news(self) -> Iterator[News]:
        while self._held_end.poll():
            yield self._held_end.recv()

    def submit(self, worker: int, run: Run, saves: bool) -> Future[Outcome]:
        job = execute, replace(run, protocol=None), _send, saves
        try:
            self._latest[worker] = self._pools[worker].submit(*job)
        except (KeyError, BrokenExecutor):  # It has no process yet, or that has died.
            pool = ProcessPoolExecutor(1, self._context, _follow, (self._lifeline, self._own))
            with ExitStack() as undo:
                # A process inherits this block, and so prints no traceback if Ctrl-C comes early.
                if hasattr(signal, "pthread_sigmask"):
                    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                    undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
                self._pools[worker], self._latest[worker] = pool, pool.submit(*job)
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

    global _lifeline
    _lifeline = lifeline
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    for name in own:  # The user may edit it before its runs come up. They report any error.
        with suppress(Exception):
            import_object(name.partition(":")[0])


def _send(news: News) -> None:
    _lifeline.send(news)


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
        self._code = _pack_code(runs)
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
        self._queue = distributed.Queue(client=self._client)

    def news(self) -> Iterator[News]:
        return iter(self._queue.get(batch=True))

    def expect(self, count: int) -> None:
        """An adaptive cluster grows only for tasks that wait, so post some that no worker takes."""
        del self._stand_ins[count:]
        for _ in range(len(self._stand_ins), min(count, _MOST_STAND_INS)):
            self._stand_ins.append(self._client.submit(int, resources={"stand-in": 1}, pure=False))

    def submit(self, worker: Any, run: Run, saves: bool) -> Future[Outcome]:
        executor = self._client.get_executor(workers=[worker], pure=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            parcels = _pack_run(run), self._code
            return executor.submit(_execute_parcels, *parcels, self._queue.put, saves)


def _execute_parcels(run: bytes, code: bytes, tell: Any, saves: bool) -> Outcome:
    """Do a run. The command itself pickled the parcels, as it does all that Dask sends."""
    with ONE_RUN_AT_A_TIME:
        return execute(pickle.loads(run), tell, saves, pickle.loads(code))


def _pack_run(run: Run) -> bytes:
    """The run, with frames in place of each footage that needs a file: no disk is shared."""
    # The user's agent or wrapper may look at the frames for itself.
    looks_itself = is_own(run.agent) or is_own(run.representation)
    colors = (False, True) if looks_itself else (run.color,) if run.reads_frames else ()
    tasks = [named for named in run.train + run.test if isinstance(named, NamedTask)]
    played = {id(named.task.footage): named for named in tasks}
    pictures: dict[str, dict[bool, list[np.ndarray]]] = {}

    class Carrier(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            named = played.get(id(part))
            # The worker draws a built-in task itself, and is sent only its background, in color.
            if not isinstance(part, Footage) or part.renderer or (named and named.drawn):
                return NotImplemented
            if part.key not in pictures:
                needed = colors if named or not colors else (True,)
                pictures[part.key] = {color: _compressed(part, color) for color in needed}
            facts = {name: getattr(part, name) for name in _CarriedFootage.FACTS}
            return _CarriedFootage, (facts, pictures[part.key])

    parcel = io.BytesIO()
    Carrier(parcel).dump(replace(run, protocol=None))
    return parcel.getvalue()


def _compressed(footage: Footage, color: bool) -> list[np.ndarray]:
    import cv2

    return [cv2.imencode(".png", frame)[1] for frame in footage.stream(color=color)]


class _CarriedFootage(Footage):
    """Other footage's frames as PNGs, under its key: in gray, in color, or not at all."""

    FACTS = ("key", "shape", "frame_numbers", "fps", "max_bytes", "clip_name")
    key = ""

    def __init__(self, facts: dict[str, Any], pictures: dict[bool, list[np.ndarray]]) -> None:
        vars(self).update(facts)
        self._pictures = pictures

    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        import cv2

        for picture in self._pictures[color][start:]:
            yield np.asarray(cv2.imdecode(picture, cv2.IMREAD_UNCHANGED))


def _pack_code(runs: Sequence[Run]) -> bytes:
    """The user's agents, encoders and envs by name, with the code that isn't installed."""
    import cloudpickle

    names = {name for run in runs for name in (run.agent, run.representation)}
    own = {name: import_object(name) for name in names if is_own(name)}
    modules = [name.partition(":")[0] for name in own]
    own |= {name: SparseCode.load(name) for name in names if name.lower().endswith(".npz")}
    for env in {run.env.id: run.env for run in runs}.values():
        own[env.id] = env.spec()
        modules += env.own_modules()
    named = {module.partition(".")[0] for module in modules}
    local = [module for name, module in list(sys.modules.items()) if _is_local(name, named)]
    for module in local:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(own)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"{', '.join(sorted(named))} can't be sent to the workers ({error}). "
            "Install the module, here and on the workers."
        ) from error
    finally:
        for module in local:
            cloudpickle.unregister_pickle_by_value(module)


def _is_local(name: str, named: set[str]) -> bool:
    """Whether a top-level module lies in the current folder, or is named and isn't installed."""
    if "." in name or name in ("agents", "dragonfly_env", "__main__", "__mp_main__"):
        return False
    attributes = getattr(sys.modules[name], "__dict__", {})
    places = map(Path, attributes.get("__path__") or [attributes.get("__file__") or "/"])
    return any(
        place.parent == Path.cwd() or (name in named and "site-packages" not in place.parts)
        for place in places
    )
