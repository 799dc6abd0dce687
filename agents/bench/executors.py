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
from functools import partial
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

# In a worker process, its end of the pipe to the command.
_to_command: list[Any] = []


def outcomes(
    runs: Sequence[Run], jobs: int, scheduler: str | None, tell: Callable[[News], Any], saves: bool
) -> Generator[tuple[Run, Outcome], None, None]:
    """Yield each run as it ends. A worker has one run at a time, so its death costs only that."""
    if not runs or (jobs == 1 and scheduler is None):
        yield from ((run, execute(run, tell, saves)) for run in runs)
        return
    waiting, deaths, busy = deque(runs), Counter[str](), dict[Any, tuple[Run, Future]]()
    workers = _Processes(runs, jobs) if scheduler is None else _Cluster(runs, scheduler)
    with closing(workers):
        while waiting or busy:
            for worker in [each for each in workers.alive() if each not in busy][: len(waiting)]:
                run = waiting.popleft()
                busy[worker] = run, workers.submit(worker, run, saves)
            # Without POSIX signals, Ctrl-C takes effect only once a wait has ended.
            wait([future for _, future in busy.values()], _POLL_SECONDS, FIRST_COMPLETED)
            time.sleep(0 if busy else _POLL_SECONDS)
            alive = workers.alive()
            ended = [w for w, (_, future) in busy.items() if future.done() or w not in alive]
            for news in workers.poll(len(waiting)):
                tell(News(*news))
            for run, future in map(busy.pop, ended):
                if future.cancel() or isinstance(fault := future.exception(), BrokenExecutor):
                    deaths[run.key] += 1
                    if deaths[run.key] < workers.tries:
                        waiting.append(run)
                    else:
                        yield run, Failure(workers.died)
                elif fault:
                    yield run, Failure(f"its worker couldn't run it: {fault!r}")
                else:
                    yield run, future.result()


class _Processes:
    """Workers on this machine. Each is a pool of its own, since a crash breaks a whole pool."""

    tries = 1
    died = "its process died: it crashed, or memory ran out"

    def __init__(self, runs: Sequence[Run], jobs: int) -> None:
        self.alive = partial(range, jobs)
        self._own = {name for run in runs for name in run.own_code.values()}
        self._pipes = [multiprocessing.Pipe() for _ in range(min(jobs, len(runs)))]
        self._latest: dict[int, tuple[ProcessPoolExecutor, Future]] = {}

    def submit(self, worker: int, run: Run, saves: bool) -> Future:
        job = execute, replace(run, protocol=None), _tell_command, saves
        with suppress(KeyError, BrokenExecutor):  # It has no process yet, or that has died.
            pool, _ = self._latest[worker]
            self._latest[worker] = pool, pool.submit(*job)
            return self._latest[worker][1]
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(1, context, _follow, (self._pipes[worker][1], self._own))
        with ExitStack() as undo:
            # A process inherits this block, and so prints no traceback if Ctrl-C comes early.
            if hasattr(signal, "pthread_sigmask"):
                before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
            self._latest[worker] = pool, pool.submit(*job)
        return self._latest[worker][1]

    def poll(self, waiting: int) -> Iterator[News]:
        """What the workers have told since the last call."""
        for pipe, _ in self._pipes:
            while pipe.poll():
                yield pipe.recv()

    def close(self) -> None:
        """An idle process ends in good order, and a busy one as soon as its pipe is closed."""
        for worker, (pool, future) in self._latest.items():
            if not future.done():
                self._pipes[worker][0].close()
            pool.shutdown()


def _follow(pipe: Any, own: Collection[str]) -> None:
    """Have this worker end when the command does, be it by Ctrl-C or by `kill -9`."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            pipe.recv()
        os._exit(1)

    _to_command.append(pipe)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    for name in own:  # The user may edit it before its runs come up. They report any error.
        with suppress(Exception):
            import_object(name.partition(":")[0])


def _tell_command(news: News) -> None:
    _to_command[0].send(news)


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
            from distributed import Client, Queue, TimeoutError
        except ImportError as error:
            raise InputError("a scheduler needs: pip install 'dragonfly-env[cluster]'") from error
        self._code, self._stand_ins = _pack_code(runs), list[Any]()
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TimeoutError) as error:
            raise InputError(
                f"no Dask scheduler answers at {address} ({error}). Give the address that "
                "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
            ) from error
        self._news = Queue(client=self._client)
        self.alive, self.close = self._client.nthreads, self._client.close

    def submit(self, worker: Any, run: Run, saves: bool) -> Future:
        executor = self._client.get_executor(workers=[worker], pure=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            parcels = _pack_run(run), self._code
            return executor.submit(_execute_parcels, *parcels, self._news.put, saves)

    def poll(self, waiting: int) -> Iterator[News]:
        """What the workers have told since the last call."""
        # An adaptive cluster grows only for tasks that wait, so post some that no worker takes.
        del self._stand_ins[waiting:]
        while len(self._stand_ins) < min(waiting, _MOST_STAND_INS):
            self._stand_ins.append(self._client.submit(int, resources={"stand-in": 1}, pure=False))
        return self._news.get(batch=True)


def _execute_parcels(run: bytes, code: bytes, tell: Any, saves: bool) -> Outcome:
    """Do a run. The command itself pickled the parcels, as it does all that Dask sends."""
    with ONE_RUN_AT_A_TIME:
        return execute(pickle.loads(run), lambda news: tell([*news]), saves, pickle.loads(code))


def _pack_run(run: Run) -> bytes:
    """The run, with frames in place of each footage that needs a file: no disk is shared."""
    import cv2

    # The user's agent or wrapper may look at the frames for itself.
    looks_itself = is_own(run.agent) or is_own(run.representation)
    colors = (False, True) if looks_itself else (run.color,) if run.reads_frames else ()
    tasks = [named for named in run.train + run.test if isinstance(named, NamedTask)]
    played = {id(named.task.footage) for named in tasks}
    pictures: dict[str, dict[bool, list[np.ndarray]]] = {}

    class Carrier(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            # The worker draws a built-in task itself, and is sent only its background, in color.
            if not isinstance(part, Footage) or part.renderer:
                return NotImplemented
            if part.key not in pictures:
                needed = colors if id(part) in played or not colors else (True,)
                pictures[part.key] = {
                    color: [cv2.imencode(".png", frame)[1] for frame in part.stream(color=color)]
                    for color in needed
                }
            facts = {name: getattr(part, name) for name in _CarriedFootage.FACTS}
            return _CarriedFootage, (facts, pictures[part.key])

    parcel = io.BytesIO()
    Carrier(parcel).dump(replace(run, protocol=None))
    return parcel.getvalue()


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
