"""The flags of `load_task`, declared once for every command that reads the user's footage.

For example:

    @with_task_options
    def command(video: Video, track: OptionalTrack, *, task_options: TaskOptions) -> None:
        task = load_task(video, track, **task_options)
"""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from dragonfly_env.footage import load_task

TaskOptions = dict[str, Any]
"""The keywords of `load_task` that the user gave as flags. Those left out are absent."""


def _flag(metavar: str, description: str, *names: str, **settings: Any) -> Any:
    settings |= {"show_default": False, "rich_help_panel": "Footage"}
    return typer.Option(*names, metavar=metavar, help=description, **settings)


def _value(text: str) -> Any:
    """A number, a pair of numbers or a word, as it would be given to `load_task`."""
    parts = re.sub(r"[(),;x×X]", " ", text).split()
    try:
        numbers = [int(part) if part.isdecimal() else float(part) for part in parts]
    except ValueError:
        return text.lower()
    return numbers[0] if len(numbers) == 1 else tuple(numbers) or text


def _scale(text: str) -> Any:
    if re.fullmatch(r"\d*,\d+", text.strip()):
        raise typer.BadParameter(f"{text!r} may be one factor or two. Write 0.5, or 640x480.")
    return _value(text)


_VIDEO = _flag("PATH", "A video file, a folder of images, a TIFF stack or a .npy array.")
_TRACK = _flag("PATH", "The target's positions, as your annotation tool exported them.")
Video = Annotated[Path, _VIDEO]
OptionalVideo = Annotated[Path | None, _VIDEO]
OptionalTrack = Annotated[Path | None, _TRACK]

_FLAGS: dict[str, tuple[type, Any]] = {
    "region_size": (int, _flag("PIXELS", "The tracker's side and step. Default: the target's.")),
    "frame_stride": (str, _flag("N|auto", "Keep every Nth frame. Default: 1.", parser=_value)),
    "first_frame": (int, _flag("N", "The video's first frame to keep, counted from 0.")),
    "stop_frame": (int, _flag("N", "Keep the frames before this one.")),
    "select": (str, _flag("NAME", "The object or body part, where the track has several.")),
    "format": (str, _flag("NAME", "The track's format. Default: detected from its content.")),
    "columns": (str, _flag("ROLE=COLUMN,...", "Which column is which, as in x=east,y=north.")),
    "origin": (str, _flag("X,Y", "Where the track's (0, 0) lies in the frame.", parser=_value)),
    "missing": (str, _flag("N|X,Y|WORD", "The value that means 'not seen'.", parser=_value)),
    "y_axis": (str, _flag("down|up", "The direction in which the track's y grows.")),
    "frame_offset": (int, _flag("N", "The video frame on which the track's frame 0 falls.")),
    "scale": (str, _flag("FACTOR", "The pixels in one unit: 0.5, or 640x480.", parser=_scale)),
    "min_confidence": (float, _flag("P", "Treat less confident points as missing.")),
    "max_gap": (int, _flag("FRAMES", "The longest gap to interpolate. Default: half a second.")),
    "downscale": (float, _flag("FACTOR", "Shrink the frames and the track: 2 halves each side.")),
    "max_bytes": (int, _flag("BYTES", "The most memory that frames may take. Default: 4 GiB.")),
    "allow_jumps": (bool, _flag("", "Accept leaps of the target as real motion.", "--allow-jumps")),
}


def with_task_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` a flag for each option of `load_task`, gathered in its `task_options`."""
    flags = [
        parameter.replace(default=None, annotation=Annotated[_FLAGS[name]])
        for name, parameter in inspect.signature(load_task).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        values = {flag.name: arguments.pop(flag.name) for flag in flags}
        given = {name: value for name, value in values.items() if value is not None}
        command(**arguments, task_options=given)

    own = inspect.signature(command, eval_str=True).parameters
    parameters = [own[name] for name in own if name != "task_options"] + flags
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
