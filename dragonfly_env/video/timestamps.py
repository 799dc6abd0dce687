"""Tell lost frames from a frame rate that varies."""

import numpy as np

# With more uneven steps than this share, the rate varies.
_MOST_UNEVEN = 0.05
# A decoder holds back at most this many frames to reorder them.
_REORDER_DEPTH = 16


def find_loss(milliseconds: np.ndarray) -> tuple[int, int] | None:
    """Where a steady run of timestamps first skips frames, and how many it skips in all."""
    # The frames that are flushed from a decoder at the end may have no time, which reads as 0.
    times = milliseconds[: len(np.trim_zeros(milliseconds, "b"))]
    ordered = np.sort(times)
    steps = np.diff(ordered)
    if len(steps) < 3 or not np.median(steps) > 0:
        return None
    skipped = np.rint(steps / np.median(steps)) - 1
    if np.count_nonzero(skipped) > max(1, _MOST_UNEVEN * len(steps)):
        return None
    # A late frame that the next one makes up for is no loss.
    lasting = np.minimum.accumulate(skipped.cumsum()[::-1])[::-1]
    if lasting[-1] < 1:
        return None
    first = int((lasting > 0).argmax()) + 1
    misplaced = np.flatnonzero(times[:first] != ordered[:first])
    return int(misplaced[misplaced >= first - _REORDER_DEPTH].min(initial=first)), int(lasting[-1])
