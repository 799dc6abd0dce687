"""The representations that are sparse codes, as functions of a sample."""

from collections.abc import Callable
from functools import partial

from agents import region_codes
from agents.probe.sample import Sample
from dragonfly_env.codes import SparseCode

TRAINING_TILES = region_codes.TRAINING_TILES
ROUNDING_NOISE = region_codes.ROUNDING_NOISE


def _make(name: str, sample: Sample) -> SparseCode:
    if name in region_codes.FIXED_CODES:
        return region_codes.FIXED_CODES[name]()
    return region_codes.fit_code(name, sample.pictures, sample.seed)


CODES: dict[str, Callable[[Sample], SparseCode]] = {
    name: partial(_make, name) for name in (*region_codes.FITTED_CODES, *region_codes.FIXED_CODES)
}
"""The codes that `probe --out` saves. The first three are fitted to the sample's pictures."""
