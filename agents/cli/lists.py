"""Lists and options as users type them, read the same way by every command."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from dragonfly_env import InputError

MAX_TASKS = 10_000
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_names(flag: str, text: str) -> list[str]:
    """The names of a list such as `greedy,ppo`, each once."""
    names = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    if not names:
        raise InputError(f"{flag} needs at least one name, and is empty")
    return names


def parse_numbers(flag: str, text: str) -> list[int]:
    """The numbers of a list such as `0,3,10-19`, each once. A range includes its end."""
    numbers: dict[int, None] = {}
    for part in re.findall(r"[^,\s]+", re.sub(r"(?<=\d)\s*[-–]\s*", "-", text)) or [""]:
        match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise InputError(f"{flag} takes whole numbers from 0, as 0,1,2 or 0-9, not {text!r}")
        if len(numbers) + len(span) > MAX_TASKS:
            raise InputError(f"{flag} takes at most {MAX_TASKS:,} numbers")
        numbers.update(dict.fromkeys(span))
    return list(numbers)


def parse_options(flag: str, assignments: Sequence[str]) -> dict[str, Any]:
    """Keywords from texts such as `slip=0.1`. A value is a Python literal, or else it is text."""
    options: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        name = name.replace("-", "_")
        if not (equals and text and name.isidentifier()):
            raise InputError(f"{flag} takes NAME=VALUE, as in slip=0.1, not {assignment!r}")
        if re.search(r"[,\s]\w+=", text):
            raise InputError(f"{flag} takes one NAME=VALUE. Repeat the flag for {assignment!r}.")
        if name in options:
            raise InputError(f"{flag} gives {name} twice")
        try:
            options[name] = ast.literal_eval(text)
        except (SyntaxError, ValueError, TypeError, RecursionError):
            options[name] = _WORDS.get(text.lower(), text)
    return options


def files_named_by(names: Sequence[str]) -> list[str]:
    """The saved codes among these representations, which are inputs of the command."""
    return [name for name in names if name.lower().endswith(".npz")]
