"""Whether two videos show the same footage, and so belong on one side of a split."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations, product

import cv2
import numpy as np

from dragonfly_env.task import Task
from dragonfly_env.utils.cache import digest, disk_cache
from dragonfly_env.utils.errors import InputError
from dragonfly_env.video import Clip
from dragonfly_env.video.source import Source

_SIDE = 32
_FRAMES_COMPARED, _FEWEST_FRAMES, _MOVING_CELLS = 16, 8, 16
# Two encodings of a picture differ by less than this share of its own contrast, and their changes
# over time have at least this correlation.
_MOST_DIFFERENCE, _LEAST_CORRELATION = 0.2, 0.75


def check_unseen(train: Sequence[Task], test: Sequence[Task]) -> None:
    """Refuse a test task that is a training task, or is from its video or from a copy of that."""
    if set(train) & set(test):
        raise InputError("train and test share a task, and a test must be of unseen tasks")
    sides = [[*filter(None, dict.fromkeys(map(_source, tasks)))] for tasks in (train, test)]
    if not all(sides):
        return
    key = "unseen-" + digest(*(sorted(task.key for task in tasks) for tasks in (train, test)))
    if disk_cache.get(key) is not None:
        return
    same_footage = _comparison([*train, *test])
    for seen, new in product(*sides):
        if same_footage(seen, new):
            what = "the same video" if seen.path == new.path else f"its copy {seen.path}"
            raise InputError(
                f"a test task is from {new.path}, and a training task is from {what}. A test "
                "must be of unseen footage, so keep a clip and all its copies on one side."
            )
    disk_cache.put(key, np.ones(1, bool))


def group_by_footage(clips: Sequence[list[Task]], hints: Sequence[Hashable]) -> list[int]:
    """For the tasks of each clip, the index of the first clip that shares footage with it.

    Only clips that have a name, a hint or files in common are compared, so few are decoded.
    """
    sources = [source for tasks in clips if (source := _source(tasks[0]))]
    suspects: dict[Hashable, list[int]] = {}
    holders: dict[int, int] = {}
    pairs = set()
    for index, source in enumerate(sources):
        for key in (clips[index][0].clip, source.digest, hints[index]):
            suspects.setdefault(key, []).append(index)
        shared = Counter(holders.setdefault(own, index) for own in set(source.checksums))
        pairs |= {(other, index) for other, count in shared.items() if count > 1 and other != index}
    pairs.update(*(combinations(indices, 2) for indices in suspects.values()))
    same_footage = _comparison([task for tasks in clips for task in tasks])
    firsts = np.arange(len(clips))
    for one, other in pairs:
        if clips[one][0].clip == clips[other][0].clip or same_footage(sources[one], sources[other]):
            firsts[firsts == firsts[[one, other]].max()] = firsts[[one, other]].min()
    return list(map(int, firsts))


def _source(task: Task) -> Source | None:
    return task.footage.source if isinstance(task.footage, Clip) else None


def _comparison(tasks: list[Task]) -> Callable[[Source, Source], bool]:
    """A test of two of the tasks' videos. Each is decoded once, as far as its tasks reach."""
    stops = Counter[Source | None]()
    for task in tasks:
        stops[_source(task)] = max(stops[_source(task)], int(task.frame_numbers[-1]) + 1)
    thumbnails = cache(lambda source: _thumbnails(source, stops[source]))

    def same_footage(one: Source, other: Source) -> bool:
        # A single image in common may be a black frame or a title.
        if len(set(one.checksums) & set(other.checksums)) > 1:
            return True
        # A blank video shows no footage, and may stand in for any number of recordings.
        if one.digest == other.digest:
            return bool(np.ptp(thumbnails(one)))
        return _look_alike(*sorted(map(thumbnails, (one, other)), key=len))

    return same_footage


def _thumbnails(source: Source, stop: int) -> np.ndarray:
    """A small picture of each frame before `stop`, as a row. The disk cache keeps them."""
    key = f"thumbnails-{_SIDE}-{stop}-{source.digest}"
    if (small := disk_cache.get(key)) is None:
        small = np.zeros((stop, _SIDE, _SIDE), np.uint8)
        # Damage is reported when a task needs the frame, and must not cost the user a whole folder.
        with suppress(InputError):
            for number, frame in enumerate(source.read(range(stop), color=False)):
                small[number] = cv2.resize(frame, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        disk_cache.put(key, small)
    return small.reshape(stop, -1)


def _look_alike(short: np.ndarray, long: np.ndarray) -> bool:
    """Whether, at the delay that fits best, two videos have the same pictures and the same motion.

    The pictures alone would join all the recordings that one fixed camera made.
    """
    sample = np.unique(np.linspace(0, len(short) - 1, _FRAMES_COMPARED).astype(int))
    ours, theirs = short[sample].astype(np.float32), long.astype(np.float32)
    for own in (ours, theirs):
        own -= own.mean(axis=1, keepdims=True)
    squares = [np.einsum("ij,ij->i", own, own) for own in (ours, theirs)]
    distances = np.add.outer(*squares) - 2 * ours @ theirs.T
    delays = (np.arange(len(long)) - sample[:, np.newaxis] + len(short) - 1).ravel()
    counts = np.bincount(delays)
    means = np.bincount(delays, distances.ravel()) / np.maximum(counts, 1)
    means[counts < min(_FEWEST_FRAMES, len(sample))] = np.inf
    frames = sample + means.argmin() - (len(short) - 1)
    overlap = (frames >= 0) & (frames < len(long))
    ours, theirs = ours[overlap], theirs[frames[overlap]]
    if not np.abs(ours - theirs).mean() < _MOST_DIFFERENCE * ours.std():
        return False
    ours, theirs = np.diff(ours, axis=0), np.diff(theirs, axis=0)
    moving = np.argsort((ours**2 + theirs**2).sum(axis=0), kind="stable")[-_MOVING_CELLS:]
    ours, theirs = ours[:, moving].ravel(), theirs[:, moving].ravel()
    return bool(ours @ theirs >= _LEAST_CORRELATION * np.sqrt((ours @ ours) * (theirs @ theirs)))
