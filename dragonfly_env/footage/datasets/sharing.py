"""Which clips of a data set show the same footage, and so belong on one side of a split."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations

import cv2
import numpy as np

from dragonfly_env.footage.datasets.labeled_clip import LabeledClip
from dragonfly_env.utils.errors import InputError
from dragonfly_env.video.source import Source

_THUMBNAIL = (32, 32)
# Two encodings of a picture differ by less than this share of its own contrast.
_MOST_DIFFERENCE = 0.2


def first_with_same_footage(clips: Sequence[LabeledClip]) -> list[int]:
    """For each clip, the index of the first that shares footage with it, also through others."""
    firsts = np.arange(len(clips))
    for pair in (*_sharing_images(clips), *_looking_alike(clips)):
        earlier, later = sorted(firsts[list(pair)])
        firsts[firsts == later] = earlier
    return list(map(int, firsts))


def _sharing_images(clips: Sequence[LabeledClip]) -> Iterator[tuple[int, int]]:
    """Sequences with several images in common. A single one may be a black frame or a title."""
    holders: dict[int, int] = {}
    for index, clip in enumerate(clips):
        checksums = set(clip.pairing.clip.source._checksums)
        shared = Counter(holders.setdefault(checksum, index) for checksum in checksums)
        yield from ((other, index) for other, count in shared.items() if count > 1)


def _looking_alike(clips: Sequence[LabeledClip]) -> Iterator[tuple[int, int]]:
    """Clips of one name, one video with two tracks, and one track on two encodings of a video.

    A blank video shows no footage, and may stand in for any number of recordings.
    """
    suspects: dict[str | bytes, list[int]] = {}
    sources = [clip.pairing.clip.source for clip in clips]
    for index, clip in enumerate(clips):
        for key in (clip.name, sources[index].digest, clip.flight.points.tobytes()):
            suspects.setdefault(key, []).append(index)
    thumbnails = cache(_thumbnails)

    def look_alike(first: int, second: int) -> bool:
        one, other = thumbnails(sources[first]), thumbnails(sources[second])
        return bool(np.abs(one - other).mean() < _MOST_DIFFERENCE * one.std())

    for indices in suspects.values():
        for first, second in combinations(indices, 2):
            if clips[first].name == clips[second].name or look_alike(first, second):
                yield first, second


def _thumbnails(source: Source) -> np.ndarray:
    """Small pictures of the first and the middle frame."""
    small = np.zeros((2, *_THUMBNAIL))
    # Damage is reported when a task needs the frame, and must not cost the user the whole folder.
    with suppress(InputError):
        for place, frame in enumerate(source.read([0, source.count // 2], color=False)):
            small[place] = cv2.resize(frame, _THUMBNAIL, interpolation=cv2.INTER_AREA)
    return small
