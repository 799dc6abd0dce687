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
from collections.abc import Callable, Collection, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from multiprocessing import connection, resource_tracker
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
_PROCESS_DIED = Failure("its process died: it crashed, or memory ran out")
_WORKERS_DIED = Failure(
    "2 workers died while running it: it crashed, or memory ran out. Dask gives a worker only its "
    "threads' share of the memory, about 1 GB on a machine with many cores. Start the workers with "
    "more, as in --memory-limit 4GB."
)

_Ended = Generator[tuple[Run, Outcome], None, None]


def outcomes(
    runs: Sequence[Run], jobs: int, scheduler: str | None, tell: Callable[[News], Any], saves: bool
) -> _Ended:
    """Yield each run as it ends. A worker has one run at a time, so its death costs only that."""
    if runs and scheduler is not None:
        return _on_cluster(deque(runs), scheduler, tell, saves)
    if jobs > 1:
        return _in_processes(deque(runs), jobs, tell, saves)
    return ((run, execute(run, tell, saves)) for run in runs)


def _in_processes(waiting: deque[Run], jobs: int, tell: Any, saves: bool) -> _Ended:
    """Each process has a pipe. It sends None when it is ready, and then news and an outcome."""
    own = {name for run in waiting for name in run.own_code.values()}
    context, processes = multiprocessing.get_context("spawn"), {}
    idle, busy = list[Any](), dict[Any, Run]()
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                if not idle:
                    pipe, its_end = context.Pipe()
                    processes[pipe] = context.Process(target=_serve, args=(its_end, own, saves))
                    with its_end:
                        _start(processes[pipe])
                    idle.append(pipe)
                busy[idle.pop()] = waiting.popleft()
            # Without POSIX signals, Ctrl-C takes effect only once a wait has ended.
            ready: Any = connection.wait(busy, _POLL_SECONDS)
            for pipe in ready:
                try:
                    if (message := pipe.recv()) is None:
                        pipe.send(replace(busy[pipe], protocol=None))
                except (EOFError, OSError):
                    message = _PROCESS_DIED
                if isinstance(message, News):
                    tell(message)
                elif message:
                    idle += [pipe] * (message is not _PROCESS_DIED)
                    yield busy.pop(pipe), message
    finally:
        for pipe, process in processes.items():
            pipe.close()  # An idle process then ends in good order.
            if pipe in busy:
                process.kill()
        for process in filter(lambda process: process.pid, processes.values()):
            process.join()


def _start(process: Any) -> None:
    """It inherits a block on Ctrl-C, and so prints no traceback if that comes early."""
    with ExitStack() as undo:
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # Starting this would lift the block.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        process.start()


def _serve(pipe: Any, own: Collection[str], saves: bool) -> None:
    """Do the runs that come through the pipe, and end when the command does, even by `kill -9`."""

    def follow(command: Any) -> None:
        command.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, args=[multiprocessing.parent_process()], daemon=True).start()
    for name in own:  # The user may edit it before its runs come up. They report any error.
        with suppress(Exception):
            import_object(name.partition(":")[0])
    with suppress(EOFError, OSError):
        while True:
            pipe.send(None)
            pipe.send(execute(pipe.recv(), pipe.send, saves))


def _on_cluster(waiting: deque[Run], address: str, tell: Any, saves: bool) -> _Ended:
    """Dask blames a worker's death on every task there, so each run names one worker."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("a scheduler needs: pip install 'dragonfly-env[cluster]'") from error
    code, deaths, stand_ins = _pack_code(waiting), Counter[str](), list[Any]()
    busy: dict[str, tuple[Run, Any]] = {}
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, distributed.TimeoutError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
    with closing(client):
        news = distributed.Queue(client=client)
        while waiting or busy:
            for worker in [each for each in client.nthreads() if each not in busy][: len(waiting)]:
                run, executor = waiting.popleft(), client.get_executor(workers=[worker], pure=False)
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    job = _execute_parcels, _pack_run(run), code, news.put, saves
                    busy[worker] = run, executor.submit(*job)
            # An adaptive cluster grows only for tasks that wait, so post some that no worker takes.
            del stand_ins[len(waiting) :]
            while len(stand_ins) < min(len(waiting), _MOST_STAND_INS):
                stand_ins.append(client.submit(int, resources={"stand-in": 1}, pure=False))
            wait([future for _, future in busy.values()], _POLL_SECONDS, FIRST_COMPLETED)
            time.sleep(0 if busy else _POLL_SECONDS)
            alive = client.nthreads()
            ended = [w for w, (_, future) in busy.items() if future.done() or w not in alive]
            for each in news.get(batch=True):
                tell(News(*each))
            for run, future in map(busy.pop, ended):
                if future.cancel():  # It isn't done, so its worker has died.
                    deaths[run.key] += 1
                    if deaths[run.key] < 2:
                        waiting.append(run)
                    else:
                        yield run, _WORKERS_DIED
                elif fault := future.exception():
                    yield run, Failure(f"its worker couldn't run it: {fault!r}")
                else:
                    yield run, future.result()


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
