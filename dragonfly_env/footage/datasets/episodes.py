"""Cutting one track into episodes, at a stride and a region size that make good tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from dragonfly_env.footage.datasets.difficulty import Difficulty, measure
from dragonfly_env.utils.disk_cache import disk_cache
from dragonfly_env.utils.hashing import digest

# Part of the disk cache's key. Raise it with any change to what `choose` returns.
_RULE_VERSION = 1

_SMALLEST_REGION = 8
_FEWEST_STAGES = 10
# Region sizes to try, as a percentage of the target's size, each with a weight for its score.
_REGIONS = {100: 20, 85: 20, 70: 18, 125: 18, 60: 17, 50: 16, 160: 14}
_STRIDES_TRIED = 6
# A long clip is judged on a sample of its episodes, and a long episode on its beginning.
_EPISODES_JUDGED, _STAGES_JUDGED = 12, 60


@dataclass(frozen=True)
class Flight:
    """One target's track through a clip. Frames are counted from the first that is labeled.

    Attributes:
        points: `(frames, 2)`, the target's position in whole pixels, interpolated across gaps.
        is_labeled: `(frames,)`, false where a position was interpolated.
        target_size: the target's usual length in pixels.
        width, height: the frame's size.
        max_gap: the most frames in a row that an episode may interpolate.
    """

    points: np.ndarray
    is_labeled: np.ndarray
    target_size: int
    width: int
    height: int
    max_gap: int

    @cached_property
    def pieces(self) -> list[range]:
        """The runs of frames that hold no cut and no long gap."""
        labeled = np.flatnonzero(self.is_labeled)
        lapses = np.diff(labeled)
        is_break = (lapses > self.max_gap + 1) | _is_cut(
            _lengths(self.points[labeled]), lapses, self.target_size
        )
        runs = np.split(labeled, np.flatnonzero(is_break) + 1)
        return [range(run[0], run[-1] + 1) for run in runs]

    @cached_property
    def long_steps(self) -> dict[int, float]:
        """The `_long_step` at each stride above 1 that leaves the longest piece enough stages."""
        strides = _ladder(max(map(len, self.pieces)) // _FEWEST_STAGES)
        return {stride: _long_step(self, stride) for stride in strides}

    def episodes(self, stride: int, stages: int) -> list[range]:
        """Each piece, cut into the fewest episodes of at most `stages` frames, of even lengths.

        Pieces too short to be worth playing are left out, unless the clip has no longer one.
        """
        kept = [piece[::stride] for piece in self.pieces]
        fewest = max(2, min(_FEWEST_STAGES, stages // 3, max(map(len, kept))))
        episodes = []
        for piece in kept:
            count = -(-len(piece) // stages)
            edges = [-(-len(piece) * index // count) for index in range(count + 1)]
            episodes += [piece[first:stop] for first, stop in pairwise(edges)]
        return [episode for episode in episodes if len(episode) >= fewest]


def choose(
    flight: Flight, stages: int, stride: int | None, region_size: int | None
) -> tuple[int, int]:
    """The stride and the region size with the best score. One that is given is kept."""
    if stride and region_size:
        return stride, region_size
    facts = (flight.target_size, flight.width, flight.height, flight.max_gap)
    parts = (flight.points, flight.is_labeled, facts, stages, stride, region_size)
    key = f"episodes-{_RULE_VERSION}-{digest(*parts)}"
    if (best := disk_cache.get(key)) is None:
        regions = {region_size: 1} if region_size else _regions(flight, stride or 1)
        scores = {
            (each, region): weight * _score(flight, stages, each, region)
            for region, weight in regions.items()
            for each in ([stride] if stride else _strides(flight, region))
        }
        best = np.array(max(scores, key=scores.__getitem__))
        disk_cache.put(key, best)
    return int(best[0]), int(best[1])


def _score(flight: Flight, stages: int, stride: int, region_size: int) -> float:
    """The frames that the episodes span, weighted by how good a task each episode is."""
    episodes = flight.episodes(stride, stages)
    sample = episodes[:: -(-len(episodes) // _EPISODES_JUDGED) or 1]
    score = 0.0
    for episode in sample:
        targets = flight.points[episode[:_STAGES_JUDGED]]
        worth = _worth(measure(targets, region_size, flight.width, flight.height))
        # An episode of 30 stages counts half again as much as one of 10 that spans the same frames.
        score += worth * len(episode) * stride * (30 + min(len(episode), 30))
    return score * len(episodes) / len(sample) if sample else -np.inf


def _worth(difficulty: Difficulty) -> float:
    """From 1 where greedy play is optimal to 11 where it costs 30% more.

    An episode whose target can't be followed is far worse than none.
    """
    if not difficulty.can_be_followed:
        return -40
    excess = difficulty.greedy / max(difficulty.optimal, 1) - 1
    return 1 + 10 * min(max(excess / 0.3, 0), 1)


def _regions(flight: Flight, stride: int) -> dict[int, int]:
    """The region sizes to try, with their weights. A fast target needs more than its own size."""
    base = max(flight.target_size, round(_long_step(flight, stride)))
    side = min(flight.width, flight.height)
    largest = min(side, max(side // 4, _SMALLEST_REGION))
    regions: dict[int, int] = {}
    for percent, weight in _REGIONS.items():
        regions.setdefault(min(max(base * percent // 100, _SMALLEST_REGION), largest), weight)
    return regions


def _strides(flight: Flight, region_size: int) -> list[int]:
    """The largest few strides at which the target seldom moves more than 1.5 regions a stage."""
    strides = [1]
    for stride, step in flight.long_steps.items():
        if step > 1.5 * region_size:
            break
        strides.append(stride)
    return strides[::-1][:_STRIDES_TRIED]


def _ladder(largest: int) -> Iterator[int]:
    """2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 18 and so on, each about a quarter above the last."""
    stride = 2
    while stride <= largest:
        yield stride
        stride += max(1, stride // 4)


def _long_step(flight: Flight, stride: int) -> float:
    """The length that 90% of the target's steps stay within."""
    steps = [_lengths(flight.points[p.start : p.stop : stride]) for p in flight.pieces]
    ordered = np.sort(np.concatenate(steps))
    return float(ordered[len(ordered) * 9 // 10]) if len(ordered) else 0.0


def _lengths(points: np.ndarray) -> np.ndarray:
    # Unlike `hypot`, a square root is rounded the same way on every machine.
    return np.sqrt((np.diff(points, axis=0) ** 2).sum(axis=1))


def _is_cut(lengths: np.ndarray, lapses: np.ndarray, target_size: int) -> np.ndarray:
    """Which steps are over half the target's size, and four times as fast as those around them.

    The fastest neighbor is left out of the comparison, since one wrong label makes two jumps.
    """
    speeds = lengths / lapses
    if len(speeds) < 3:
        return np.zeros(len(speeds), bool)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(speeds, 5), 11)
    return (2 * lengths > target_size) & (speeds > 4 * np.sort(around, axis=1)[:, -3])
