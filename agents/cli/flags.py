"""From flags as users type them to lists, options and tasks, the same way in every command."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agents.bench import NamedTask, builtin_tasks, clip_tasks
from agents.cli.options import TaskOptions
from agents.cli.terminal import show
from dragonfly_env import InputError, load_task, load_tasks
from dragonfly_env.footage.loading import FootageWarning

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


@dataclass(frozen=True)
class TaskFlags:
    """The flags that name one set of tasks. Their `prefix` is `--`, or `--test-` for test tasks."""

    prefix: str
    tasks: str | None
    scenery: str | None
    video: Sequence[Path]
    track: Sequence[Path]
    clips: Path | None
    tracks: Path | None

    def __post_init__(self) -> None:
        if self.tracks and not self.clips:
            raise InputError(f"{self.prefix}tracks can only be given with {self.prefix}clips")

    @property
    def by_name(self) -> dict[str, Any]:
        """The flags as `refuse` takes them."""
        return {self.prefix[2:] + n: v or None for n, v in vars(self).items() if n != "prefix"}

    @property
    def footage(self) -> list[Path]:
        """The files and folders that the flags name."""
        return [path for path in (*self.video, *self.track, self.clips, self.tracks) if path]


def choose_tasks(
    train: TaskFlags,
    test: TaskFlags,
    looks: Mapping[str, Any],
    starts: str | None,
    options: TaskOptions,
) -> tuple[list[NamedTask], list[NamedTask]]:
    """The training tasks and the test tasks. With no flag for the first, it is built-in task 0.

    Args:
        looks: keywords for `Task.builtin`, each None if it wasn't given.
    """
    if train.tasks is None and not train.footage:
        train = replace(train, tasks="0")
    if train.tasks is None and test.tasks is None:
        refuse("can only be given for built-in tasks", **looks, scenery=train.scenery)
    if test.tasks is None:
        refuse("can only be given with --test-tasks", test_scenery=test.scenery)
    if not train.footage and not test.footage:
        refuse("can only be given with --video and --track, or --clips", **options)
    if not train.video and not test.video:
        refuse("can only be given with --video and --track", starts=starts)
    if starts is not None and "first_frame" in options:
        raise InputError("give either --first-frame, or --starts for several first frames")
    if test.scenery is None:
        test = replace(test, scenery=train.scenery)

    given = {name: value for name, value in looks.items() if value is not None}
    frames = None if starts is None else parse_numbers("--starts", starts)
    names = _distinct_names([*train.video, *test.video], [*train.track, *test.track])
    chosen = [
        _builtin(side, given)
        + _clips(side, names, frames, options)
        + folder_tasks(side.clips, side.tracks, options)
        for side in (train, test)
    ]
    return chosen[0], chosen[1]


def refuse(reason: str, /, **flags: Any) -> None:
    """Raise an error that names each of these flags that isn't None."""
    given = [f"--{name.replace('_', '-')}" for name, value in flags.items() if value is not None]
    if given:
        raise InputError(f"{', '.join(given)} {reason}")


def _builtin(flags: TaskFlags, looks: dict[str, Any]) -> list[NamedTask]:
    if flags.tasks is None:
        return []
    prefix = flags.prefix
    scenery = None if flags.scenery is None else parse_numbers(f"{prefix}scenery", flags.scenery)
    return builtin_tasks(parse_numbers(f"{prefix}tasks", flags.tasks), scenery=scenery, **looks)


def _clips(
    flags: TaskFlags,
    names: Mapping[tuple[Path, Path], str],
    starts: list[int] | None,
    options: TaskOptions,
) -> list[NamedTask]:
    if flags.video and not flags.track:
        load_task(flags.video[0], None)  # Its error says what to do with a video alone.
    if len(flags.video) != len(flags.track):
        video, track = f"{flags.prefix}video", f"{flags.prefix}track"
        raise InputError(f"{video} and {track} go together: give one {track} for each {video}")
    tasks = []
    for clip in zip(flags.video, flags.track, strict=True):
        found = clip_tasks(*clip, starts=starts, **options)
        for note in dict.fromkeys(note for named in found for note in named.task.notes):
            show("Note", f"{names[clip]}: {note}" if len(names) > 1 else note)
        ends = [""] if starts is None else [f"@{start}" for start in starts]
        tasks += [replace(n, name=names[clip] + end) for n, end in zip(found, ends, strict=True)]
    return tasks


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


def _distinct_names(videos: Sequence[Path], tracks: Sequence[Path]) -> dict[tuple[Path, Path], str]:
    """Each clip's name is its video's, with the folder or the track where that isn't enough."""
    clips = dict.fromkeys(zip(videos, tracks, strict=False))
    name_counts = Counter(video.absolute().name for video, _ in clips)
    video_counts = Counter(video for video, _ in clips)
    names = {}
    for video, track in clips:
        name = video.absolute().name
        if video_counts[video] > 1:
            name = f"{video} with {track}"
        elif name_counts[name] > 1:
            name = str(video)
        names[video, track] = name
    return names
