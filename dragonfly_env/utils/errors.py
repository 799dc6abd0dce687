"""The one error for bad input, and the checks of arguments that raise it."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """A file or an argument can't be used. The message names it, and says how to fix it."""


class UnknownKeywordError(InputError, TypeError):
    """TorchRL tries keywords of its own, and drops one only on Python's usual `TypeError`."""


class ConvergenceWarning(UserWarning):
    """An iteration or a fit didn't reach its tolerance. The message says what to try."""


def whole_number(name: str, value: Any, minimum: int = 0, maximum: int | None = None) -> int:
    """Return `value` as an int, or refuse it."""
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or value < minimum or (maximum is not None and value > maximum):
        bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}")
    return int(value)


def real_number(
    name: str,
    value: Any,
    minimum: float = 0.0,
    maximum: float = math.inf,
    *,
    above_minimum: bool = False,
) -> float:
    """Return `value` as a finite float, or refuse it. `above_minimum` excludes the minimum."""
    is_finite = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_finite or not minimum <= value <= maximum or (above_minimum and value == minimum):
        lower = f"above {minimum:g}" if above_minimum else f"of at least {minimum:g}"
        upper = "" if maximum == math.inf else f" and at most {maximum:g}"
        raise InputError(f"{name} must be a number {lower}{upper}, not {value!r}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """Return `value` as a bool, or refuse it: the text "false" would count as true."""
    return bool(one_of(name, value, (True, False)))


def one_of(name: str, value: T, choices: Collection[Any]) -> T:
    """Return `value` if it is among `choices`, or refuse it."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
