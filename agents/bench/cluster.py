"""Runs on a Dask cluster. Footage and the user's code travel with them, so no disk is shared."""

import pickle
import sys
import warnings
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.bench.isolation import ONE_RUN_AT_A_TIME
from agents.bench.processes import Outcomes
from agents.bench.records import Failure, Outcome
from agents.bench.registry import AGENTS
from agents.bench.running import execute
from agents.bench.runs import NO_FEATURES, Run, is_own
from agents.bench.tasks import NamedTask
from agents.representations import REPRESENTATIONS, import_object
from dragonfly_env import InputError, Task
from dragonfly_env.codes import SparseCode
from dragonfly_env.frames import Footage

_CONNECT_SECONDS = 10


def run_on_cluster(runs: Sequence[Run], address: str) -> Outcomes:
    """Each run as it finishes. Dask gives the run of a worker that dies to another."""
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise InputError(
            "a scheduler needs the cluster extra: pip install 'dragonfly-env[cluster]'"
        ) from error
    own = _pack({name for run in runs for name in (run.agent, run.representation)})
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error

    sent: dict[tuple[NamedTask, tuple[bool, ...]], Any] = {}

    def send(named: NamedTask, run: Run) -> Any:
        # The user's agent may look at the frames for itself.
        colors = (False, True) if is_own(run.agent) else (False,) if run.reads_frames else ()
        if (named, colors) not in sent:
            # Unlike scattered data, a task's argument outlives the worker that holds it.
            parcel = pickle.dumps(_portable(named, colors))
            sent[named, colors] = client.submit(bytes, parcel, pure=False)
        return sent[named, colors]

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            code = client.submit(bytes, own, pure=False)
            futures = {
                client.submit(
                    _execute_parcels,
                    pickle.dumps(replace(run, train=(), test=())),
                    [send(named, run) for named in run.train],
                    [send(named, run) for named in run.test],
                    code,
                    pure=False,
                ): run
                for run in runs
            }
        for future in as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = Failure(f"the cluster couldn't run it: {type(error).__name__}: {error}")
            yield futures[future], outcome
    finally:
        client.close()


def _execute_parcels(run: bytes, train: list[bytes], test: list[bytes], own: bytes) -> Outcome:
    """The parcels are pickled by the command itself, as everything that Dask sends is."""
    with ONE_RUN_AT_A_TIME:
        tasks = {"train": tuple(map(pickle.loads, train)), "test": tuple(map(pickle.loads, test))}
        return execute(replace(pickle.loads(run), **tasks), pickle.loads(own))


class _CarriedFootage(Footage):
    """Other footage's frames, under its key, in gray, in color, or not at all."""

    def __init__(self, footage: Footage, colors: Sequence[bool]) -> None:
        self.shape, self.frame_numbers, self.fps = footage.shape, footage.frame_numbers, footage.fps
        self.max_bytes = footage.max_bytes
        self._key = footage.key
        self._frames = {color: footage.load(color=color) for color in colors}

    @property
    def key(self) -> str:
        return self._key

    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        yield from self._frames[color][start:]


def _portable(named: NamedTask, colors: Sequence[bool]) -> NamedTask:
    if named.drawn:
        return named
    task = object.__new__(Task)
    task.__setstate__({**vars(named.task), "footage": _CarriedFootage(named.task.footage, colors)})
    return replace(named, task=task)


def _pack(names: set[str]) -> bytes:
    """The user's agents and encoders by name, with the code of modules that aren't installed."""
    import cloudpickle

    names = names - {*AGENTS, *REPRESENTATIONS, NO_FEATURES}
    own = {name: import_object(name) if is_own(name) else SparseCode.load(name) for name in names}
    named = {name.partition(":")[0].partition(".")[0] for name in names if is_own(name)}
    local = [module for name, module in list(sys.modules.items()) if _is_local(name, named)]
    for module in local:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(own)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"{', '.join(sorted(names))} can't be sent to the workers ({error}). "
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
