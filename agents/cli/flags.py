"""From flags as users type them to lists, options and tasks, the same way in every command."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents.bench import NamedTask, builtin_tasks, clip_tasks
from agents.cli.options import TaskOptions
from agents.outputs import show
from dragonfly_env import FootageWarning, InputError, load_task, load_tasks

MAX_TASKS = 10_000
LOOKS = "difficulty", "background", "distractors", "shake"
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


def refuse(reason: str, /, **flags: Any) -> None:
    """Raise an error that names each of these flags that isn't None."""
    if given := [dashed(name) for name, value in flags.items() if value is not None]:
        raise InputError(f"{', '.join(given)} {reason}")


def dashed(name: str) -> str:
    """A parameter's flag."""
    return f"--{name.replace('_', '-')}"


def choose_tasks(flags: Mapping[str, Any], side: str, options: TaskOptions) -> list[NamedTask]:
    """The tasks that `bench`'s parsed flags name. `side` is `"test_"` for the test tasks."""
    looks = {name: flags[name] for name in (*LOOKS, "scenery") if name in flags}
    if f"{side}scenery" in flags:
        looks["scenery"] = flags[f"{side}scenery"]
    if "difficulty" in looks:
        looks["difficulty"] = looks["difficulty"].lower()
    tasks = builtin_tasks(flags.get(f"{side}tasks", ()), **looks)

    videos, tracks = flags.get(f"{side}video", ()), flags.get(f"{side}track", ())
    if videos and not tracks:
        load_task(videos[0], None)  # Its error says what to do with a video alone.
    if len(videos) != len(tracks):
        video, track = dashed(f"{side}video"), dashed(f"{side}track")
        raise InputError(f"{video} and {track} go together: give one {track} for each {video}")
    every = [*flags.get("video", ()), *flags.get("test_video", ())]
    for video, track in zip(videos, tracks, strict=True):
        # A clip's name is its video's, with the folder or the track where that isn't enough.
        short = video.absolute().name
        name = short if [own.absolute().name for own in every].count(short) == 1 else str(video)
        name += f" with {track}" * (every.count(video) > 1)
        found = clip_tasks(video, track, starts=flags.get("starts"), **options)
        for note in dict.fromkeys(note for named in found for note in named.task.notes):
            show("Note", f"{name}: {note}" if len(every) > 1 else note)
        tasks += [replace(named, name=name + named.name.removeprefix(short)) for named in found]
    return tasks + folder_tasks(flags.get(f"{side}clips"), flags.get(f"{side}tracks"), options)


def folder_tasks(folder: Path | None, tracks: Path | None, options: TaskOptions) -> list[NamedTask]:
    """The tasks of `--clips` and `--tracks`, with a note of each clip that is left out."""
    if folder is None:
        return []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FootageWarning)
        tasks = load_tasks(folder, tracks=tracks, **options)
    for warning in caught:
        for line in str(warning.message).splitlines():
            show("Note", line)
    named, counts = [], Counter[str]()
    for task in tasks:
        name = f"{folder.absolute().name}/{task.clip}@{task.frame_numbers[0]}"
        counts[name] += 1  # One clip may have several targets.
        named.append(NamedTask(name if counts[name] == 1 else f"{name}#{counts[name]}", task))
    return named
