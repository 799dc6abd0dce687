"""A folder of clips, read into tasks, with an account of what was left out."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dragonfly_env.footage.datasets.episodes import choose
from dragonfly_env.footage.datasets.finding import COPY_NUMBER, Found, find_clips
from dragonfly_env.footage.datasets.labeled_clip import LabeledClip, count_positions
from dragonfly_env.footage.datasets.sharing import first_with_same_footage
from dragonfly_env.footage.pairing import _WITHOUT_A_TRACK
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import InputError, flag, real_number, whole_number
from dragonfly_env.utils.files import existing_path
from dragonfly_env.utils.progress import progress

# When no clip is usable, the reasons are mostly the same one.
_REASONS_IN_AN_ERROR = 5


@dataclass
class Dataset:
    """What `load_tasks` found in a folder.

    Attributes:
        clips: each clip and track that gave tasks, with those tasks.
        skipped: the name of each clip that gave none, and the reason.
        copies: the name of each clip whose tasks an earlier one gave, and the name of that one.
        doubts: the name of a clip that gave tasks, and something about it that is worth checking.
    """

    folder: Path
    clips: list[tuple[LabeledClip, list[Task]]] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    copies: list[tuple[str, str]] = field(default_factory=list)
    doubts: list[tuple[str, str]] = field(default_factory=list)

    @property
    def tasks(self) -> list[Task]:
        """All tasks, clip by clip."""
        return [task for _, tasks in self.clips for task in tasks]

    @property
    def clip_count(self) -> int:
        """The number of videos that gave tasks."""
        return len({clip.pairing.clip.source.path for clip, _ in self.clips})

    def summary(self) -> str:
        """The clips that were skipped, are copies or are in doubt, a line each."""
        total = self.clip_count + len(self.skipped) + len(self.copies)
        lines = []
        if self.skipped:
            lines += [f"Skipped {len(self.skipped)} of the {total} clips in {self.folder}:"]
            lines += _lines(self.skipped)
        if self.copies:
            lines += [f"Left out these copies in {self.folder}:"]
            lines += _lines([(name, f"a copy of {kept}") for name, kept in self.copies])
        if self.doubts:
            lines += [f"Check these clips in {self.folder}, which were used:", *_lines(self.doubts)]
        return "\n".join(lines)


def dataset_folder(folder: str | os.PathLike[str]) -> Path:
    """The absolute path of a folder that exists."""
    path = existing_path("folder", folder)
    if not path.is_dir():
        raise InputError(
            f"{path} is a file. Give a folder of clips, or give one video together with its track "
            "(load_task in Python, --track on the command line). If you have no track yet: "
            + _WITHOUT_A_TRACK
        )
    return path


def tracks_folder(tracks: str | os.PathLike[str] | None) -> Path | None:
    """The absolute path of the folder that `tracks=` names, if it was given."""
    path = None if tracks is None else existing_path("tracks", tracks)
    if path and not path.is_dir():
        raise InputError(f"tracks {path} is a file. Give the folder that holds each clip's track.")
    return path


def read_dataset(
    folder: str | os.PathLike[str],
    *,
    stages: int = 30,
    tracks: str | os.PathLike[str] | None = None,
    strict: bool = False,
    region_size: int | None = None,
    frame_stride: int | str = "auto",
    **options: Any,
) -> Dataset:
    """The work of `load_tasks`, which says what the options mean."""
    stages, strict = whole_number("stages", stages, 2), flag("strict", strict)
    if region_size is not None:
        region_size = whole_number("region_size", region_size, 1)
    stride = None
    if not (isinstance(frame_stride, str) and frame_stride == "auto"):
        stride = whole_number("frame_stride, unless it is 'auto',", frame_stride, 1)
    if options.get("max_gap") is not None:
        options["max_gap"] = whole_number("max_gap", options["max_gap"], 0)
    if "max_bytes" in options:
        options["max_bytes"] = int(real_number("max_bytes", options["max_bytes"], 1))

    dataset = Dataset(dataset_folder(folder))
    givers: dict[Task, str] = {}
    for found in progress(find_clips(dataset.folder, tracks_folder(tracks)), "Reading clips"):
        if found.video is not None:
            _add(dataset, givers, found, found.video, (stages, stride, region_size), options)
        elif _is_track(found.tracks[0], options):
            dataset.skipped.append((found.name, found.problem))
        if strict and dataset.skipped:
            [(name, reason)] = dataset.skipped
            raise InputError(f"clip {name} in {dataset.folder} can't be used: {reason}")
    if not dataset.clips:
        raise InputError(_why_empty(dataset))
    _join_shared_footage(dataset)
    return dataset


def _add(
    dataset: Dataset,
    givers: dict[Task, str],
    found: Found,
    video: Path,
    settings: tuple[int, int | None, int | None],
    options: dict[str, Any],
) -> None:
    """Add the tasks of each of a clip's tracks. `givers` names the clip of each task so far.

    A task counts once, whether its track was saved in two formats or its clip was copied.
    """
    count, original = len(dataset.clips), None
    failures = [found.problem] if found.problem else []
    for track in found.tracks:
        try:
            clip = LabeledClip(found.name, video, track, **options)
            tasks = _cut(clip, *settings)
        except InputError as error:
            failures.append(str(error))
            continue
        original = givers.get(tasks[0], original)
        if new := [task for task in tasks if task not in givers]:
            givers.update(dict.fromkeys(new, found.name))
            dataset.clips.append((clip, new))
            dataset.doubts += [(found.name, doubt) for doubt in clip.pairing.warnings]
            if (number := COPY_NUMBER.search(track.stem)) and number[0] not in found.name:
                doubt = f"{track.name} was used, and may belong to another video of that name."
                dataset.doubts.append((found.name, doubt))
    if len(dataset.clips) > count:
        dataset.doubts += [(found.name, f"A track was left out: {_gist(why)}") for why in failures]
    elif original:
        dataset.copies.append((found.name, original))
    else:
        reason = "\n".join(dict.fromkeys(failures))
        if any("\n" in earlier for _, earlier in dataset.skipped):
            reason = " ".join(dict.fromkeys(map(_gist, failures)))
        dataset.skipped.append((found.name, reason))


def _gist(refusal: str) -> str:
    """A refusal without its rows and its advice on `columns=`, which one clip can show for all."""
    return refusal.partition("\n")[0]


def _join_shared_footage(dataset: Dataset) -> None:
    """Give the clips that share footage one name, by which their tasks are then split."""
    clips = [clip for clip, _ in dataset.clips]
    for (clip, tasks), first in zip(dataset.clips, first_with_same_footage(clips), strict=True):
        if (name := clips[first].name) != clip.name:
            doubt = f"It shares footage with {name}, so its tasks have that name as task.clip."
            dataset.doubts.append((clip.name, doubt))
            for task in tasks:
                task.footage.clip_name = name


def _cut(clip: LabeledClip, stages: int, stride: int | None, region_size: int | None) -> list[Task]:
    flight, frames = clip.flight, clip.pairing.frames
    chosen_stride, chosen_size = choose(flight, stages, stride, region_size)
    episodes = flight.episodes(chosen_stride, stages)
    if max(map(len, flight.pieces)) == 1:
        raise InputError(
            f"a cut or a gap of over {flight.max_gap} frames follows every position in "
            f"{clip.pairing.reading.path}. If they are keyframes, give max_gap=, the most frames "
            "between two of them."
        )
    if not episodes:
        raise InputError(
            f"a task needs at least 2 frames, and the longest run with no cut and no long gap has "
            f"{max(map(len, flight.pieces))}, of which frame_stride {chosen_stride} keeps 1"
        )
    notes = []
    if region_size is None:
        notes.append(f"region_size is {chosen_size}, for a target of {flight.target_size} pixels.")
    if stride is None:
        notes.append(f"frame_stride is {chosen_stride}, chosen for the target's speed.")
    if len(flight.pieces) > 1:
        starts = {episode.start for episode in episodes}
        used = sum(piece.start in starts for piece in flight.pieces)
        breaks = ", ".join(str(frames[piece.start]) for piece in flight.pieces[1:9])
        notes.append(
            f"The clip was split at cuts or long gaps, before frames {breaks}"
            f"{' and more' if len(flight.pieces) > 9 else ''}. Of its {len(flight.pieces)} pieces, "
            f"those long enough to keep: {used}."
        )
    return [clip.task(episode, chosen_size, *notes) for episode in episodes]


def _is_track(path: Path, options: dict[str, Any]) -> bool:
    """Tells a track whose video is missing from a list of names, a license and the like."""
    try:
        return max(count_positions(path, options).values(), default=0) > 1
    except InputError:
        return False


def _why_empty(dataset: Dataset) -> str:
    if not dataset.skipped:
        return (
            f"{dataset.folder} holds no clips. Give a folder of videos, each with a track of the "
            "same name beside it, or of image sequences, each with its groundtruth.txt."
        )
    lines = _lines(dataset.skipped[:_REASONS_IN_AN_ERROR])
    if more := len(dataset.skipped) - len(lines):
        lines.append(f"  and {more} more")
    return "\n".join([f"no clip in {dataset.folder} can be used:", *lines])


def _lines(entries: list[tuple[str, str]]) -> list[str]:
    return [f"  {name}: {text}".replace("\n", "\n    ") for name, text in entries]
