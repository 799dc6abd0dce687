"""The time and memory that `load_tasks` takes on a folder, with an empty and then a full cache.

    python -m benchmarks.load_tasks FOLDER [CACHE]

Each load runs in a process of its own, and its time includes the imports. It needs Linux.
"""

import os
import subprocess
import sys
import tempfile

LOAD = """
import resource, sys
from dragonfly_env import load_tasks

tasks = load_tasks(sys.argv[1])
used = resource.getrusage(resource.RUSAGE_SELF)
print(
    f"{len(tasks)} tasks from {len({task.clip for task in tasks})} clips in "
    f"{used.ru_utime + used.ru_stime:.1f} CPU seconds, with a peak of {used.ru_maxrss >> 10} MiB"
)
"""


def main(folder: str, cache: str | None = None) -> None:
    """Load `folder` twice. `cache` is an empty folder in which to keep the disk cache."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"DRAGONFLY_CACHE": cache or scratch}
        for label in ("First load", "Second load"):
            print(f"{label}: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", LOAD, folder], env=environment, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
