"""Runs on a Dask cluster. Footage and the user's code travel with them, so no disk is shared."""

import io
import pickle
import sys
import threading
import warnings
from collections import Counter, deque
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.bench.envs import NO_FEATURES
from agents.bench.isolation import ONE_RUN_AT_A_TIME
from agents.bench.own_code import is_own, own_env_modules
from agents.bench.processes import Outcomes
from agents.bench.records import Failure, Outcome
from agents.bench.registry import AGENTS
from agents.bench.run import Run
from agents.bench.running import _check_code, execute
from agents.bench.tasks import NamedTask
from agents.representations import REPRESENTATIONS, import_object
from dragonfly_env import InputError
from dragonfly_env.codes import SparseCode
from dragonfly_env.frames import Footage

_CONNECT_SECONDS = 30
_RESULT_SECONDS = 10
_POLL_SECONDS = 0.5
_TRIES = 2
_MOST_STAND_INS = 1000
_DIED = (
    f"{_TRIES} workers died while running it: it crashed, or memory ran out. Dask gives a worker "
    "only its threads' share of the memory, about 1 GB on a machine with many cores. Start the "
    "workers with more, as in --memory-limit 4GB."
)


def run_on_cluster(runs: Sequence[Run], address: str) -> Outcomes:
    """Each run as it finishes. A run whose worker dies is tried once more, on another."""
    try:
        from distributed import Client
        from distributed import TimeoutError as Unanswered
    except ImportError as error:
        raise InputError(
            "a scheduler needs the cluster extra: pip install 'dragonfly-env[cluster]'"
        ) from error
    own = _pack(runs)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, Unanswered) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
    try:
        yield from _one_run_a_worker(client, runs, own)
    finally:
        client.close()


def _one_run_a_worker(client: Any, runs: Sequence[Run], own: bytes) -> Outcomes:
    """Dask blames a worker's death on every task that waits there, so none is left waiting."""
    waiting, deaths = deque(runs), Counter[str]()
    busy: dict[str, tuple[Run, Any]] = {}
    news = threading.Event()
    # An adaptive cluster starts workers only for tasks that wait at the scheduler, so each waiting
    # run has a stand-in there, which no worker may take.
    stand_ins: list[Any] = []
    while waiting or busy:
        news.clear()
        workers = client.nthreads()
        for worker, (run, future) in list(busy.items()):
            outcome = _outcome_of(future)
            if outcome is None and worker in workers:
                continue
            del busy[worker]
            if outcome is None:
                future.cancel()
                deaths[run.key] += 1
                if deaths[run.key] < _TRIES:
                    waiting.append(run)
                    continue
            yield run, outcome or Failure(_DIED)
        for worker in client.nthreads().keys() - busy.keys():
            if waiting:
                run = waiting.popleft()
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    future = client.submit(
                        _execute_parcels, _parcel(run), own, workers=[worker], pure=False
                    )
                future.add_done_callback(lambda _: news.set())
                busy[worker] = run, future
        del stand_ins[min(len(waiting), _MOST_STAND_INS) :]
        while len(stand_ins) < min(len(waiting), _MOST_STAND_INS):
            stand_ins.append(client.submit(int, resources={"dragonfly-stand-in": 1}, pure=False))
        if waiting or busy:
            news.wait(_POLL_SECONDS)


def _outcome_of(future: Any) -> Outcome | None:
    from distributed import TimeoutError as Unanswered

    if future.status in ("pending", "lost"):
        return None
    try:
        return future.result(timeout=_RESULT_SECONDS)
    except Unanswered:  # The worker died with the result.
        return None
    except Exception as error:
        return Failure(f"the cluster couldn't run it: {type(error).__name__}: {error}")


def _execute_parcels(run: bytes, own: bytes) -> Outcome:
    """The parcels are pickled by the command itself, as everything that Dask sends is."""
    with ONE_RUN_AT_A_TIME:
        return execute(pickle.loads(run), pickle.loads(own))


def _parcel(run: Run) -> bytes:
    """The run, with frames in place of each footage that needs a file."""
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


def _pack(runs: Sequence[Run]) -> bytes:
    """The user's agents, encoders and envs by name, with the code that isn't installed."""
    import cloudpickle

    for run in {(run.agent, run.representation, run.env.id): run for run in runs}.values():
        _check_code(run)
    names = {name for run in runs for name in (run.agent, run.representation)}
    names -= {*AGENTS, *REPRESENTATIONS, NO_FEATURES, *(run.env.shows for run in runs)}
    own = {name: import_object(name) if is_own(name) else SparseCode.load(name) for name in names}
    modules = [name.partition(":")[0] for name in names if is_own(name)]
    for env in {run.env.id: run.env for run in runs}.values():
        own[env.id] = env.spec()
        modules += own_env_modules(env)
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
