"""Cutting one clip into episodes, at a stride and a region size that make good tasks.

Every cost here is a whole number, so the choice is the same on any machine.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dragonfly_env.footage.jumps import describe_spans, step_lengths
from dragonfly_env.footage.pairing import LabeledClip, choose_region_size
from dragonfly_env.models.tracking import Difficulty, Lattice
from dragonfly_env.task import Task
from dragonfly_env.utils.cache import digest, disk_cache
from dragonfly_env.utils.errors import InputError

# Part of the disk cache's key. Raise it with any change to what `_Flight.choose` returns.
_RULE_VERSION = 2
_SMALLEST_REGION = 8
_FEWEST_STAGES = 10
# Region sizes to try, as a percentage of the target's size, each with a weight for its score.
_REGIONS = {100: 20, 85: 20, 70: 18, 125: 18, 60: 17, 50: 16, 160: 14}
_STRIDES_TRIED = 6
# A long clip is judged on a sample of its episodes, and a long episode on its beginning.
_EPISODES_JUDGED, _STAGES_JUDGED = 12, 60


def cut(clip: LabeledClip, stages: int) -> list[Task]:
    """The tasks of a clip, none of which crosses a jump or a long gap."""
    options, motion, size = clip.options, clip.motion, _target_size(clip)
    is_cut = motion.breaks(options, size / 2)
    breaks = np.flatnonzero(is_cut | (np.diff(motion.frames) > clip.max_gap + 1)) + 1
    junk = motion.junk(flags=False) if is_cut.any() else []
    is_junk = junk[0][0] if junk else np.zeros(len(motion.frames), bool)
    places, runs = motion.frames - clip.frames[0], np.split(np.arange(len(is_junk)), breaks)
    pieces = [range(places[run[0]], places[run[-1]] + 1) for run in runs if not is_junk[run].all()]
    if max(map(len, pieces), default=1) == 1:
        motion.check(clip.reading.path, options)
        raise InputError(
            f"a cut or a gap of over {clip.max_gap} frames follows every position in "
            f"{clip.reading.path}. If they are keyframes, give max_gap=, the most frames between "
            "two of them."
        )
    flight = _Flight(clip.points, pieces, stages, size, clip.size)
    given = None if options.frame_stride == "auto" else options.frame_stride
    stride, region_size = flight.choose(given, options.region_size)
    if not (episodes := flight.episodes(stride)):
        raise InputError(
            f"a task needs at least 2 frames, and the longest run with no cut and no long gap has "
            f"{max(map(len, pieces))}, of which frame_stride {stride} keeps 1"
        )
    notes = []
    if options.region_size is None:
        notes.append(f"region_size is {region_size}, for a target of {size} pixels.")
    if given is None:
        notes.append(f"frame_stride is {stride}, chosen for the target's speed.")
    if len(breaks):
        used = len({own.start for own in episodes} & {own.start for own in pieces})
        named = describe_spans([(frame, frame) for frame in motion.frames[breaks]])
        notes.append(
            f"The clip was split at cuts or long gaps, before frames {named}. Of its "
            f"{len(breaks) + 1} pieces, those that were kept: {used}."
        )
    kept = (clip.frames[own.start : own.stop : own.step] for own in episodes)
    return [clip.task(frames, region_size, *notes) for frames in kept]


def measure(targets: np.ndarray, region_size: int, width: int, height: int) -> Difficulty:
    """The difficulty of following `targets`, `(stages, 2)` whole pixels, in frames of this size."""
    lattice = Lattice.through(targets[0], region_size=region_size, width=width, height=height)
    # No planner gains by leaving the part of the lattice that encloses the targets.
    points = np.vstack([targets, lattice.start]) - lattice.origin
    last = (lattice.columns - 1, lattice.rows - 1)
    low = np.clip(points.min(axis=0) // lattice.spacing, 0, last)
    high = np.clip(-(-points.max(axis=0) // lattice.spacing), 0, last)
    x, y = (lattice.origin + low * lattice.spacing).tolist()
    columns, rows = (high - low + 1).tolist()
    return Difficulty(Lattice(lattice.start, region_size, (x, y), columns, rows), targets)


def _target_size(clip: LabeledClip) -> int:
    """The target's usual length in a task's pixels."""
    track, options = clip.reading.track, clip.options
    sides = np.zeros((0, 2)) if track.sizes is None else track.sizes[track.is_labeled]
    sides = (sides * ((1 if options.scale is None else options.scale) / options.downscale)).max(1)
    sides = sides[sides > 0]
    return round(np.median(sides)) if len(sides) else choose_region_size(None, *clip.size)[0]


class _Flight(NamedTuple):
    """A target's `points`, the `pieces` of them that hold no break, and the frame's `size`."""

    points: np.ndarray
    pieces: list[range]
    stages: int
    target_size: int
    size: tuple[int, ...]

    def episodes(self, stride: int) -> list[range]:
        """Each piece, cut into the fewest episodes of at most `stages` frames, of even lengths.

        Pieces too short to be worth playing are left out, unless the clip has no longer one.
        """
        kept = [piece[::stride] for piece in self.pieces]
        fewest = max(2, min(_FEWEST_STAGES, self.stages // 3, max(map(len, kept))))
        episodes = []
        for piece in kept:
            count = -(-len(piece) // self.stages)
            edges = [-(-len(piece) * index // count) for index in range(count + 1)]
            episodes += [piece[first:stop] for first, stop in pairwise(edges)]
        return [episode for episode in episodes if len(episode) >= fewest]

    def choose(self, stride: int | None, region_size: int | None) -> tuple[int, ...]:
        """The stride and the region size with the best score. One that is given is kept."""
        if stride and region_size:
            return stride, region_size
        facts = (self.pieces, self.stages, self.target_size, self.size, stride, region_size)
        key = f"episodes-{_RULE_VERSION}-{digest(self.points, repr(facts))}"
        return tuple(disk_cache.fetch(key, lambda: self._best(stride, region_size)).tolist())

    def _best(self, stride: int | None, region_size: int | None) -> tuple[int, int]:
        regions = {region_size: 1} if region_size else self._regions(stride or 1)
        strides = {side: [stride] if stride else self._strides(side) for side in regions}
        pairs = [(each, side) for side in regions for each in strides[side]]
        return max(pairs, key=lambda pair: regions[pair[1]] * self._score(*pair))

    def _score(self, stride: int, region_size: int) -> float:
        """The frames that the episodes span, weighted by how good a task each episode is."""
        episodes, score = self.episodes(stride), 0.0
        sample = episodes[:: -(-len(episodes) // _EPISODES_JUDGED) or 1]
        for episode in sample:
            found = measure(self.points[episode[:_STAGES_JUDGED]], region_size, *self.size)
            # An episode is worth from 1, where greedy play is optimal, to 11, where it costs 30%
            # more. One whose target can't be followed is far worse than none.
            excess = found.greedy / max(found.optimal, 1) - 1
            worth = 1 + 10 * min(max(excess / 0.3, 0), 1) if found.can_be_followed else -40
            # One of 30 stages counts half again as much as one of 10 that spans the same frames.
            score += worth * len(episode) * stride * (30 + min(len(episode), 30))
        return score * len(episodes) / len(sample) if sample else -np.inf

    def _regions(self, stride: int) -> dict[int, int]:
        """The region sizes to try, with their weights. A fast target needs more than its size."""
        base, side = max(self.target_size, round(self._long_step(stride))), min(self.size)
        largest = min(side, max(side // 4, _SMALLEST_REGION))
        regions: dict[int, int] = {}
        for percent, weight in _REGIONS.items():
            regions.setdefault(min(max(base * percent // 100, _SMALLEST_REGION), largest), weight)
        return regions

    def _strides(self, region_size: int) -> list[int]:
        """The largest few strides at which the target seldom moves over 1.5 regions a stage."""
        strides, stride, most = [1], 2, max(map(len, self.pieces)) // _FEWEST_STAGES
        while stride <= most and self._long_step(stride) <= 1.5 * region_size:
            strides.append(stride)
            stride += max(1, stride // 4)  # 2, 3, … 8, 10, 12, 15 and on.
        return strides[::-1][:_STRIDES_TRIED]

    def _long_step(self, stride: int) -> float:
        """The length that 90% of the target's steps stay within."""
        steps = [step_lengths(self.points[own.start : own.stop : stride]) for own in self.pieces]
        ordered = np.sort(np.concatenate(steps))
        return float(ordered[len(ordered) * 9 // 10]) if len(ordered) else 0.0
