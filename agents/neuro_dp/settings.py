"""Neuro-DP's options."""

from dataclasses import dataclass
from numbers import Integral

from dragonfly_env.utils.errors import flag, one_of, real_number, whole_number


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `NeuroDP`, whose docstring explains them."""

    solver: str
    discount: float
    samples: int | float | str | None
    ridge: float
    baseline: bool
    step_size: float | str
    shuffle: bool
    tolerance: float
    max_sweeps: int
    tie_tolerance: float
    partitions: int | None
    partition_layout: str
    partition_key: str
    seed: int

    def __post_init__(self) -> None:
        one_of("solver", self.solver, ["incremental", "direct"])
        if isinstance(self.samples, Integral):
            whole_number("samples", self.samples, 1)
        elif self.samples not in (None, "all"):
            real_number(
                "samples, as a share of the states,", self.samples, 0, 1, above_minimum=True
            )
        flag("baseline", self.baseline)
        flag("shuffle", self.shuffle)
        real_number("ridge", self.ridge)
        if isinstance(self.step_size, str):
            one_of("step_size, unless a number,", self.step_size, ["normalized", "fixed"])
        else:
            real_number("step_size", self.step_size, above_minimum=True)
        real_number("tolerance", self.tolerance)
        whole_number("max_sweeps", self.max_sweeps, 1)
        real_number("tie_tolerance", self.tie_tolerance)
        if self.partitions is not None:
            whole_number("partitions", self.partitions, 1)
        one_of("partition_layout", self.partition_layout, ["scattered", "contiguous"])
        one_of("partition_key", self.partition_key, ["position", "features"])
        whole_number("seed", self.seed)
