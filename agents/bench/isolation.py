"""What makes a run's result and its time the same in whichever process it lands."""

import math
import os
import random
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

from dragonfly_env.frames import Footage, frame_cache

ONE_RUN_AT_A_TIME = threading.RLock()
"""A Dask worker may have several threads, and they would share the global generators.

Whatever may import must hold it too: loading a compiled module deadlocks with another thread's
`threadpool_limits`, which walks the loaded libraries.
"""


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """One thread, and seeded global generators. All is put back on the way out."""
    with ExitStack() as undo:
        undo.enter_context(threadpool_limits(1))
        # The sparse encoder reads this at each call.
        undo.callback(_set_variable, "OMP_NUM_THREADS", os.environ.get("OMP_NUM_THREADS"))
        _set_variable("OMP_NUM_THREADS", "1")
        undo.callback(random.setstate, random.getstate())
        random.seed(seed)
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def frames_in_memory(footage: Sequence[Footage]) -> Iterator[None]:
    """Draw or decode the frames now, and widen the cache for as long as they are needed."""
    bound = frame_cache.max_bytes
    frame_cache.max_bytes = bound + sum(math.prod(own.shape) for own in footage)
    try:
        for own in footage:
            own.load()
        yield
    finally:
        frame_cache.max_bytes = bound


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        del os.environ[name]
    else:
        os.environ[name] = value
