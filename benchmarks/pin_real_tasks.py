"""How the real tasks of the suite were chosen. It prints a manifest like `real.json`.

    python -m benchmarks.pin_real_tasks FOLDER

The suite reads only the manifest that it ships, so it stays the same when `load_tasks` changes.
"""

import hashlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from dragonfly_env.footage.dataset import Dataset
from dragonfly_env.footage.episodes import measure
from dragonfly_env.footage.loading import check_options

SOURCE = "github.com/DroneDetectionThesis/Drone-detection-dataset (Data/Video_V, commit 442d0c6)"

# The first and last number of each run. A run ends only where the first frames show a new place.
RUNS = {
    "real-train": {
        "AIRPLANE": [(14, 39)],
        "BIRD": [(1, 4), (24, 34)],
        "DRONE": [(1, 25), (54, 76)],
        "HELICOPTER": [(1, 17)],
    },
    # V_DRONE_040 is in neither split: it lies within a test run, and shows the field of 1 to 25.
    "real": {
        "AIRPLANE": [(1, 13)],
        "BIRD": [(6, 23)],
        "DRONE": [(26, 39), (41, 53)],
        "HELICOPTER": [(18, 40)],
    },
}
# Training clips are cut a second time from a later frame, which gives other frames and lattices.
FIRST_FRAMES = {"real-train": (0, 25), "real": (0,)}


def manifest(folder: Path) -> dict[str, Any]:
    """The episodes of `load_tasks` on which the target can be followed and planning matters."""
    paths = [path for path in folder.glob("V_*") if _split_of(path.name)]
    paths += folder.glob("V_DRONE_040*")
    splits: dict[str, dict[str, Any]] = {split: {} for split in RUNS}
    for first_frame in sorted({frame for frames in FIRST_FRAMES.values() for frame in frames}):
        options = check_options(frame_stride="auto", first_frame=first_frame)
        for clip, tasks in Dataset(folder, options).clips:
            split = _split_of(str(clip.name))
            if not split or first_frame not in FIRST_FRAMES[split]:
                continue
            for task in tasks:
                stages, height, width = task.footage.shape
                difficulty = measure(task.targets, task.region_size, width, height)
                if difficulty.can_be_followed and 5 * difficulty.greedy > 6 * difficulty.optimal:
                    empty = {"object": clip.reading.selected, "tasks": []}
                    rows = splits[split].setdefault(str(clip.name), empty)["tasks"]
                    first, second = task.frame_numbers[:2].tolist()
                    if not any(row[:3] == [first, second - first, stages] for row in rows):
                        rows.append([first, second - first, stages, task.region_size])
    return {
        "version": 1,
        "source": SOURCE,
        "task_fields": ["first_frame", "frame_stride", "stages", "region_size"],
        **{split: dict(sorted(clips.items())) for split, clips in splits.items()},
        "sha256": {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in sorted(paths)},
    }


def _split_of(name: str) -> str | None:
    _, kind, number, *_ = re.split(r"[_.]", name)
    for split, runs in RUNS.items():
        if any(first <= int(number) <= last for first, last in runs[kind]):
            return split
    return None


if __name__ == "__main__":
    # One line for each clip and each file.
    text = json.dumps(manifest(Path(sys.argv[1])), indent=1)
    print(re.sub(r"(,)?(?:\n {3,}|\n  (?=}))", lambda match: ", " if match[1] else "", text))
