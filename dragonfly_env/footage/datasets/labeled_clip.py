"""A whole clip with its track, from which any number of tasks are cut."""

import sys
from bisect import bisect
from pathlib import Path
from typing import Any

import numpy as np

from dragonfly_env.footage.choices import choose_region_size
from dragonfly_env.footage.coordinates import check_scale
from dragonfly_env.footage.datasets.episodes import Flight
from dragonfly_env.footage.pairing import Pairing, pair
from dragonfly_env.footage.timing import describe_gaps
from dragonfly_env.footage.tracks.absence import check_marker, without_markers
from dragonfly_env.footage.tracks.reading import _opened
from dragonfly_env.footage.tracks.selection import main_names
from dragonfly_env.frames import Footage
from dragonfly_env.task import Task
from dragonfly_env.video import Clip

_GAP_AT_UNKNOWN_RATE = 15
# `pair` makes a task of the whole clip, which is never played. Any region that fits will do.
_ANY_REGION = 8


class LabeledClip:
    """A video and a track, read with `load_task`'s options, whatever cuts and gaps they have."""

    def __init__(
        self,
        name: str,
        video: Path,
        track: Path,
        *,
        select: str | int | None = None,
        max_gap: int | None = None,
        max_bytes: int = Footage.max_bytes,
        **options: Any,
    ) -> None:
        self.name = name
        self._notes = []
        if select is None and len(counts := count_positions(track, options)) > 1:
            select = max(counts, key=counts.__getitem__)
            self._notes.append(
                f"The target is {select!r}, which has the most positions of {len(counts)} objects."
            )
        self.pairing = pair(
            video,
            track,
            select=select,
            region_size=_ANY_REGION,
            max_gap=sys.maxsize,
            max_bytes=sys.maxsize,
            **options,
        )
        self.flight = _flight(self.pairing, max_gap, options.get("scale"))
        self._max_bytes = max_bytes

    def task(self, episode: range, region_size: int, *notes: str) -> Task:
        """The task of these frames of the `flight`."""
        pairing = self.pairing
        numbers = pairing.frames[episode.start : episode.stop : episode.step]
        footage = Clip(
            pairing.clip.source,
            numbers,
            downscale=pairing.clip.downscale,
            max_bytes=self._max_bytes,
        )
        footage.clip_name = self.name
        interpolated = footage.frame_numbers[~self.flight.is_labeled[episode]]
        places = {bisect(pairing.gaps, (frame, sys.maxsize)) - 1 for frame in interpolated.tolist()}
        gaps = [pairing.gaps[place] for place in sorted(places)]
        # The note on the whole clip's gaps gives way to one on this episode's.
        all_notes = [note for note in pairing.task.notes if "were interpolated" not in note]
        if gaps:
            all_notes.append(
                f"Missing positions were interpolated in frames {describe_gaps(gaps)}."
            )
        targets = self.flight.points[episode]
        return Task(
            footage, targets, region_size=region_size, notes=[*self._notes, *all_notes, *notes]
        )


def count_positions(track: Path, options: dict[str, Any]) -> dict[str, int]:
    """The number of positions of each object in a track file, under `load_task`'s options."""
    missing = options.get("missing")
    with _opened(track, options.get("format"), options.get("columns"), missing) as opened:
        objects, marker = opened[2], check_marker(missing)
        tracks = {name: without_markers(objects[name](), marker) for name in main_names(objects)}
    return {name: int(track.is_labeled.sum()) for name, track in tracks.items()}


def _flight(pairing: Pairing, max_gap: int | None, scale: Any) -> Flight:
    _, height, width = pairing.clip.shape
    is_labeled = np.ones(len(pairing.frames), bool)
    for first, last in pairing.gaps:
        is_labeled[first - pairing.frames[0] : last + 1 - pairing.frames[0]] = False
    rows, sides = pairing.reading.track, np.empty(0)
    if rows.sizes is not None:
        factors = check_scale(1 if scale is None else scale) / pairing.clip.downscale
        sides = (rows.sizes[rows.is_labeled] * factors).max(axis=1)
    sides = sides[sides > 0]
    size = round(np.median(sides)) if len(sides) else choose_region_size(None, width, height)[0]
    if max_gap is None:
        fps = pairing.clip.fps
        max_gap = int(fps / 2 + 0.5) if fps else _GAP_AT_UNKNOWN_RATE
    return Flight(pairing.task.targets, is_labeled, size, width, height, max_gap)
