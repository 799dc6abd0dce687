"""What a Dask worker is sent: footage and the user's code travel, so no disk is shared."""

import io
import pickle
import sys
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.bench.isolation import ONE_RUN_AT_A_TIME
from agents.bench.run import Outcome, Run, is_own
from agents.bench.tasks import NamedTask
from agents.bench.trial import execute
from agents.representations import import_object
from dragonfly_env import InputError
from dragonfly_env.codes import SparseCode
from dragonfly_env.frames import Footage


def execute_parcels(run: bytes, code: bytes) -> Outcome:
    """Do a run. The command itself pickled the parcels, as it does all that Dask sends."""
    with ONE_RUN_AT_A_TIME:
        return execute(pickle.loads(run), pickle.loads(code))


def pack_run(run: Run) -> bytes:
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


def pack_code(runs: Sequence[Run]) -> bytes:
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
