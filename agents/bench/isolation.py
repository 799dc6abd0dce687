"""What makes a run's result and its time the same in whichever process it lands."""

import math
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dragonfly_env.frames import Footage, frame_cache

_THREADS = "OMP_NUM_THREADS"  # The sparse encoder reads it at each call.

ONE_RUN_AT_A_TIME = threading.RLock()
"""A Dask worker may have several threads, and they would share the global generators.

Whatever may import must hold it too: loading a compiled module deadlocks with another thread's
`threadpool_limits`, which walks the loaded libraries.
"""


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Limit the block to one thread and seed the global generators. Restore both afterward."""
    with ExitStack() as undo:
        undo.enter_context(threadpool_limits(1))
        if _THREADS in os.environ:
            undo.callback(os.environ.update, {_THREADS: os.environ[_THREADS]})
        undo.callback(os.environ.pop, _THREADS, None)
        os.environ[_THREADS] = "1"
        undo.callback(random.setstate, random.getstate())
        random.seed(seed)
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            _isolate_torch(torch, seed, undo)
        else:
            hook = _AfterImport("torch", lambda torch: _isolate_torch(torch, seed, undo))
            sys.meta_path.insert(0, hook)
            undo.callback(sys.meta_path.remove, hook)
        yield


@contextmanager
def frames_in_memory(footage: Sequence[Footage], *, color: bool = False) -> Iterator[None]:
    """Draw or decode the frames now, and widen the cache for as long as they are needed."""
    bound, channels = frame_cache.max_bytes, 3 if color else 1
    frame_cache.max_bytes = bound + channels * sum(math.prod(own.shape) for own in footage)
    try:
        for own in footage:
            own.load(color=color)
        yield
    finally:
        frame_cache.max_bytes = bound


def _isolate_torch(torch: Any, seed: int, undo: ExitStack) -> None:
    undo.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(1)
    undo.callback(torch.set_rng_state, torch.get_rng_state())
    if torch.cuda.is_initialized():  # Asking for the state would start CUDA.
        undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
    torch.manual_seed(seed)  # This seeds every device, and a GPU that isn't in use yet once it is.


class _AfterImport:
    """A finder for `sys.meta_path` that calls `then` on a module as soon as it is imported.

    An agent may import torch in any of its methods. Importing it for every run would cost seconds.
    """

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name, self._then = name, then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader

        def exec_module(module: ModuleType) -> None:
            spec.loader = module.__loader__ = loader
            loader.exec_module(module)
            self._then(module)

        spec.loader = SimpleNamespace(create_module=loader.create_module, exec_module=exec_module)
        return spec
