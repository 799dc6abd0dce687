"""Whether a track moves as a real thing does, and what would mend one that doesn't.

A jump is a scene cut, a wrong label, junk that stands for "not seen", or a second object.
`load_task` refuses a track that has one, and `load_tasks` splits the clip there.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from dragonfly_env.footage.tracks.cells import truths
from dragonfly_env.footage.tracks.headings import is_true_if_seen
from dragonfly_env.footage.tracks.track import Track
from dragonfly_env.utils.errors import InputError

# Many trackers write exactly (0, 0) for "not seen", so even a short leap there is suspect.
_LEAST_JUMP_TO_ZERO = 8

Junk = tuple[np.ndarray, str]
"""Which rows seem to hold no real position, and the advice that would make them a gap."""


def step_lengths(points: np.ndarray) -> np.ndarray:
    """The distance from each point to the next."""
    # Unlike `hypot`, a square root is rounded the same way on every machine.
    return np.sqrt((np.diff(points, axis=0) ** 2).sum(axis=1))


def describe_spans(spans: Sequence[tuple[int, int]]) -> str:
    """Runs of frames, such as `3, 142–145`, and only the first of many."""
    named = [f"{first}–{last}" if last > first else f"{first}" for first, last in spans[:8]]
    return ", ".join(named) + (f" and {len(spans) - 8:,} more" if len(spans) > 8 else "")


class Motion:
    """A track's labeled rows, with their `frames`, and their `points` in frames of this `size`."""

    def __init__(self, track: Track, frames: np.ndarray, points: np.ndarray, size: tuple) -> None:
        self._track, self.frames, self._points = track, frames, points
        self._far = math.sqrt(math.prod(size)) / 10
        self._is_zero = (track.written == 0).all(axis=1)

    def breaks(self, options: SimpleNamespace, least: float = math.inf) -> np.ndarray:
        """Which steps are jumps that a task may not cross. Those over `least` long count too."""
        is_jump = self._jumps(slice(None), min(least, self._far))
        if not options.allow_jumps:
            return is_jump
        # Positions are made up across a jump only if max_gap asks for that too.
        return is_jump & (np.diff(self.frames) > 1) & (options.max_gap is None)

    def _jumps(self, kept: np.ndarray | slice, least: float) -> np.ndarray:
        """Which steps between the `kept` rows no real thing would take.

        Those are a step longer than `least` at four times the speed of the steps around it, and
        steps of over a tenth of the frame that turn back at once or are most of the track.
        """
        steps, lengths = np.diff(self._points[kept], axis=0), step_lengths(self._points[kept])
        speeds = lengths / np.diff(self.frames[kept])
        is_fast = speeds > self._far
        if len(steps) > 3 and is_fast.mean() > 1 / 2:
            return is_fast
        runs = np.cumsum(~is_fast)
        turns_back = is_fast[1:] & is_fast[:-1] & ((steps[1:] * steps[:-1]).sum(axis=1) < 0)
        is_zigzag = is_fast & np.isin(runs, runs[1:][turns_back])
        if len(steps) < 3:
            return is_zigzag
        is_long = lengths > least
        is_long |= np.diff(self._is_zero[kept]) & (lengths > _LEAST_JUMP_TO_ZERO)
        # The fastest neighbor is left out of the comparison, since one wrong label makes two jumps.
        around = np.lib.stride_tricks.sliding_window_view(np.pad(speeds, 5), 11)[is_long]
        is_long[is_long] = speeds[is_long] > 4 * np.sort(around, axis=1)[:, -3]
        return is_zigzag | is_long

    def junk(self, *, flags: bool = True) -> list[Junk]:
        """The sets of rows without which most of the jumps are gone, the smallest first."""
        jumps, found = np.flatnonzero(self._jumps(slice(None), self._far)), []
        for is_marked, advice in self._suspects(np.union1d(jumps[:4], jumps[:4] + 1), flags):
            if (~is_marked).sum() > 1 and 2 * self._jumps(~is_marked, self._far).sum() < len(jumps):
                found.append((is_marked, advice))
        # Junk that stays in one place has no jumps either, and must not pass for the track.
        moving = [own for own in found if np.ptp(self._points[~own[0]], axis=0).any()]
        return sorted(moving or found, key=lambda own: own[0].sum())

    def check(self, path: Path, options: SimpleNamespace) -> None:
        """Refuse a track that jumps, and offer the options that fit it."""
        frames, is_jump = self.frames, self.breaks(options)
        if not is_jump.any():
            return
        steps, junk = np.flatnonzero(is_jump), self.junk()
        spans = describe_spans(list(zip(frames[steps], frames[steps + 1], strict=True)))
        sentences = [
            f"{path} jumps by up to {step_lengths(self._points)[steps].max():.0f} pixels between "
            f"frames {spans}, which is not how a real thing moves."
        ]
        for is_marked, advice in junk:
            edges = np.flatnonzero(np.diff(is_marked, prepend=False, append=False)).reshape(-1, 2)
            spans = describe_spans([(frames[first], frames[stop - 1]) for first, stop in edges])
            sentences.append(f"In just frames {spans}, {advice}.")
        is_real, parts = ~junk[0][0] if junk else np.ones(len(frames), bool), []
        if is_real[: steps[0] + 1].sum() > 1:
            parts.append(f"before (stop_frame={frames[steps[0]] + 1})")
        if is_real[steps[-1] + 1 :].sum() > 1:
            parts.append(f"after (first_frame={frames[steps[-1] + 1]})")
        if is_jump.mean() > 1 / 2:
            sentences.append("If several objects take turns, add a column named id.")
        elif parts:
            sentences.append(f"At a cut or a wrong label, keep what comes {' or '.join(parts)}.")
        longest_gap = np.diff(frames)[steps].max() - 1
        line = f", and max_gap={longest_gap} to draw a line across" if longest_gap else ""
        sentences.append(f"If the target really moves so, give allow_jumps=True{line}.")
        raise InputError(" ".join(sentences))

    def _suspects(self, ends: np.ndarray, flags: bool) -> Iterator[Junk]:
        """The rows that have something in common with one of the rows at the `ends` of jumps."""
        track, unseen = self._track, "If that means that the target wasn't seen"
        for name, cells in track.unused_columns().items() if flags else ():
            for cell in sorted({cells[row] for row in ends}) if len(set(cells)) <= 3 else ():
                [truth], mend = truths([cell]), "empty those positions"
                if truth == 0 and is_true_if_seen(str(name)):
                    mend = f"give {track.option('visible', name)}"
                elif truth > 0 and (truths(cells) > 0).sum() == cells.count(cell):
                    mend = f"give {track.option('hidden', name)}"
                yield np.equal(cells, cell), f"column {name!r} is {cell[:40]!r}. {unseen}, {mend}"
        if track.confidence is not None:
            best = np.fmax.reduce(track.confidence)
            if len(lows := track.confidence[ends][track.confidence[ends] < best / 2]):
                least = float(f"{(lows.max() + best) / 2:.2g}")
                advice = f"the confidence is low. {unseen}, give min_confidence={least:g}"
                yield track.confidence < least, advice
        for x, y in np.unique(track.written[ends], axis=0):
            place = f"({x:.12g}, {y:.12g})"
            advice = f"the position is {place}. {unseen}, give missing={place}"
            yield (track.written == (x, y)).all(axis=1), advice
