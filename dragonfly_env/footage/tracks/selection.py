"""Pick one of a file's objects by name."""

import re
import unicodedata
from functools import partial
from pathlib import Path

from dragonfly_env.footage.tracks.cells import plain_name
from dragonfly_env.footage.tracks.record import Objects, Track
from dragonfly_env.utils.errors import InputError

_MOST_LISTED = 60


class Spare(partial[Track]):
    """An object that is read only if it is selected, such as `head_x, head_y` beside `x, y`."""


def main_names(objects: Objects) -> list[str]:
    """The names of the objects that aren't spares."""
    return [name for name, get in objects.items() if not isinstance(get, Spare)]


def listing(names: list[str] | tuple[str, ...]) -> str:
    """Names for a message, and only the first of very many."""
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(repr(name[:80]) for name in names[:_MOST_LISTED]) + more


def pick(path: Path, objects: Objects, select: str | int | None) -> str:
    """The name that `select` stands for: a whole name, or parts that only one name has."""
    names = main_names(objects)
    if not names:
        raise InputError(f"{path} holds no tracked object")
    if select is None:
        if len(names) > 1:
            raise InputError(
                f"{path} holds {len(names):,} objects. Pick one with select=: {listing(names)}."
            )
        return names[0]
    matches = _matches(names, str(select)) or _matches(list(objects), str(select))
    if len(matches) == 1:
        return matches[0]
    if list(objects) == [""]:
        raise InputError(f"{path} holds one object, with no name. Leave select= out.")
    raise InputError(
        f"select={select!r} fits {len(matches) or 'none'} of the objects in {path}. "
        f"Pick one of {listing(matches or list(filter(None, objects)))}."
    )


def _matches(names: list[str], select: str) -> list[str]:
    if select in names:
        return [select]
    for fold in (_folded, _squeezed):
        whole, parts = fold(select), set(map(fold, select.split("/")))
        matches = [name for name in names if fold(name) == whole] or [
            name for name in names if parts <= set(map(fold, name.split("/")))
        ]
        if matches:
            return matches
    return []


def _folded(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s/_:]+|(?<=\w)[-.](?=\w)", " ", name).strip()


def _squeezed(name: str) -> str:
    """`cam_1` is `cam1`, but `1/2` is not `12`, nor is `-1` the same as `1`."""
    return plain_name(name) if name[:1].isalpha() else _folded(name)
