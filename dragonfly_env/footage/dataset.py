"""A folder of clips: which tracks belong to each, their tasks, and what was left out."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dragonfly_env.footage.episodes import cut
from dragonfly_env.footage.pairing import WITHOUT_A_TRACK, LabeledClip
from dragonfly_env.footage.sharing import group_by_footage
from dragonfly_env.footage.tracks import read_track
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import InputError, flag, whole_number
from dragonfly_env.utils.files import existing_path, user_path
from dragonfly_env.utils.progress import progress
from dragonfly_env.video.clip import IMAGE_FOLDERS
from dragonfly_env.video.clip import SUFFIXES as IMAGE_SUFFIXES

# When no clip is usable, the reasons are mostly the same one.
_REASONS_IN_AN_ERROR = 5
_MOVIE_SUFFIXES = {".3gp", ".asf", ".avi", ".flv", ".gif", ".h264", ".m2ts", ".m4v", ".mj2", ".mkv"}
_MOVIE_SUFFIXES |= {".mjpeg", ".mjpg", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv"}
_MOVIE_SUFFIXES |= {".ts", ".webm", ".wmv"}
# These may just as well hold something else, so they count as videos only beside a track.
_STACK_SUFFIXES = {".npy", ".tif", ".tiff"}
_TRACK_SUFFIXES = {".csv", ".dat", ".tsv", ".txt", ".xls", ".xlsx"}
_TRACK_SUFFIXES |= {".h5", ".hdf5", ".json", ".mat", ".xml"}
_HIDDEN = (".", "~$", "__MACOSX")
_GROUND_TRUTH = re.compile(r"(ground ?truth|gt)( .*)?")
# What a browser or a file manager adds to a name that is taken.
_COPY_NUMBER = re.compile(r"\(\d+\)$")
_PLAN_HEADER = re.compile(rb"target_x\W+target_y\W+action\W+move\W+cost")
_LAYOUTS = "Each video needs a track of its name, and each image sequence a groundtruth.txt."
_NOT_BESIDE = "beside it has its name. If tracks have a folder of their own, give it as tracks="

Match = Callable[[Path], tuple[int, list[Path]]]
"""Gives a track's rank and its videos. Each video takes the tracks of the lowest rank."""


class Found(NamedTuple):
    """A clip's files. `name` is its path within the data set, with no suffix.

    `video` is None for a file that may be a track and has no video. `problem` is the reason why
    the clip can't be used, where that is plain already.
    """

    name: str
    video: Path | None
    tracks: tuple[Path, ...] = ()
    problem: str = ""


class Dataset:
    """The work of `load_tasks`, which says what the arguments mean, with `check_options` done.

    Attributes:
        clips: each clip and track that gave tasks, with those tasks.
        skipped: the name of each clip that can't be used, and the reason.
        remarks: the name of each copy, or of a clip that lost a track or its name, and the reason.
    """

    def __init__(
        self, folder: Any, options: Any, stages: int = 30, tracks: Any = None, strict: bool = False
    ) -> None:
        self._stages, strict = whole_number("stages", stages, 2), flag("strict", strict)
        self._options = options
        self.folder = user_path("folder", folder)
        self.clips: list[tuple[LabeledClip, list[Task]]] = []
        self.skipped: list[tuple[str, str]] = []
        self.remarks: list[tuple[str, str]] = []
        self._givers: dict[Task, str] = {}
        self._count = 0
        for found in progress(find_clips(folder, tracks), "Reading clips"):
            if found.video or self._is_track(found.tracks[0]):
                self._add(found)
            if strict and self.skipped:
                [(name, reason)] = self.skipped
                raise InputError(f"clip {name} in {self.folder} can't be used: {reason}")
        if not self.clips:
            title = f"{self.folder} holds no clips that can be used. {_LAYOUTS}"
            raise InputError(_listed(title, self.skipped[:_REASONS_IN_AN_ERROR]))
        self._join_shared_footage()

    @property
    def tasks(self) -> list[Task]:
        """All tasks, clip by clip."""
        return list(self._givers)

    def summary(self) -> str:
        """The clips that were skipped or have remarks, a line each."""
        skipped = f"Skipped {len(self.skipped)} of the {self._count} clips in {self.folder}:"
        parts = {skipped: self.skipped, f"Of the clips in {self.folder}:": self.remarks}
        return "\n".join(_listed(title, entries) for title, entries in parts.items() if entries)

    def _add(self, found: Found) -> None:
        """A task counts once, whether its track was saved in two formats or its clip was copied."""
        self._count += 1
        count, original, failures = len(self.clips), None, [found.problem] * bool(found.problem)
        for track in found.tracks if found.video else ():
            try:
                clip = LabeledClip(found.video, track, self._options, found.name)
                tasks = cut(clip, self._stages)
            except InputError as error:
                failures.append(str(error))
                continue
            original = self._givers.get(tasks[0], original)
            if new := [task for task in tasks if task not in self._givers]:
                self._givers |= dict.fromkeys(new, found.name)
                self.clips.append((clip, new))
        # A refusal's later lines show rows and advise on `columns=`. One clip shows them for all.
        gists = list(dict.fromkeys(failure.partition("\n")[0] for failure in failures))
        if len(self.clips) > count:
            self.remarks += [(found.name, f"a track was left out: {gist}") for gist in gists]
        elif original:
            self.remarks.append((found.name, f"a copy of {original}, so it was left out"))
        elif any("\n" in earlier for _, earlier in self.skipped):
            self.skipped.append((found.name, " ".join(gists)))
        else:
            self.skipped.append((found.name, "\n".join(dict.fromkeys(failures))))

    def _is_track(self, path: Path) -> bool:
        """Tells a track whose video is missing from a list of names, a license and the like."""
        given = self._options.format, None, self._options.columns, self._options.missing
        try:
            return bool(read_track(path, *given, longest=True).track.is_labeled.sum() > 1)
        except InputError:
            return False

    def _join_shared_footage(self) -> None:
        """Give the clips that share footage one name, by which their tasks are then split."""
        paths = [clip.points.tobytes() for clip, _ in self.clips]
        firsts = group_by_footage([tasks for _, tasks in self.clips], paths)
        for (clip, tasks), first in zip(self.clips, firsts, strict=True):
            if (name := self.clips[first][0].name) != clip.name:
                remark = f"it shares footage with {name}, so its tasks have that name as task.clip"
                self.remarks.append((str(clip.name), remark))
                for task in tasks:
                    task.footage.clip_name = name


def _listed(title: str, entries: list[tuple[str, str]]) -> str:
    lines = (f"  {name}: {why}".replace("\n", "\n    ") for name, why in entries)
    return "\n".join([title, *lines])


class _Contents:
    """What lies in a folder and below it, without hidden files and the output of `plan`.

    Attributes:
        videos: each video file, and each sequence's folder, with the path that holds its frames.
        tracks: the files that may be tracks.
        unreadable: the folders that can't be listed.
    """

    def __init__(self, root: Path) -> None:
        self.videos: dict[Path, Path] = {}
        self.tracks: list[Path] = []
        errors: list[OSError] = []
        closed = {root.parent}  # The folders that no images below them can make a sequence.
        for top, folders, names in os.walk(root, onerror=errors.append, followlinks=True):
            folder = Path(top)
            folders[:] = sorted(name for name in folders if _is_searched(folder / name))
            files = [folder / name for name in sorted(names) if not name.startswith(_HIDDEN)]
            if plans := set(filter(_is_plan, files)):
                plans |= {folder / "path.webm", folder / "region.webm"}
                files = [file for file in files if file not in plans]
            self.tracks += (tracks := _among(files, _TRACK_SUFFIXES))
            self.videos |= {file: file for file in _among(files, _MOVIE_SUFFIXES | _STACK_SUFFIXES)}
            # Pictures beside the folders of a whole data set are no sequence.
            is_clip = folder != root or not folders or any(map(_is_ground_truth, tracks))
            has_images = len(_among(files, IMAGE_SUFFIXES)) > 1
            if _among(files, _MOVIE_SUFFIXES):
                closed.add(folder)
            elif is_clip and has_images:
                self.videos[folder] = folder
                if folder.name.lower() in IMAGE_FOLDERS and folder.parent not in closed:
                    self.videos[folder.parent] = folder
        unread = {Path(own.filename): f"it can't be read: {own.strerror}" for own in errors}
        self.unreadable = [Found(_name(at, root), at, problem=why) for at, why in unread.items()]


def find_clips(given: str | os.PathLike[str], apart: str | os.PathLike[str] | None) -> list[Found]:
    """The clips in the `given` folder and the folders below it, in natural order: 2 before 10.

    Their tracks lie beside them, or else in the folder `apart`.
    """
    if not (root := existing_path("folder", given)).is_dir():
        raise InputError(
            f"{root} is a file. Give a folder of clips, or one video with its track (load_task "
            f"in Python, --track on the command line). If you have no track yet: {WITHOUT_A_TRACK}"
        )
    if not (home := root if apart is None else existing_path("tracks", apart)).is_dir():
        raise InputError(f"tracks {home} is a file. Give the folder that holds each clip's track.")
    ours = _Contents(root)
    theirs = ours if apart is None else _Contents(home)
    match = _beside(ours.videos) if apart is None else _by_name(ours.videos, root, home)
    offers: dict[Path, list[tuple[int, Path]]] = defaultdict(list)
    problems: dict[Path, str] = {}
    where = f"in {home} starts with its name" if apart else _NOT_BESIDE
    for track in theirs.tracks:
        rank, videos = match(track)
        if len({video.parent.resolve() for video in videos}) > 1:
            rivals = ", ".join(_name(video, root) for video in videos[:4])
            problem = f"{track} has the name of several videos ({rivals}). Load each one's folder."
            problems |= dict.fromkeys(videos, problem)
            continue
        if not videos:
            problems[track] = "it is a track, and no video has its name"
        for video in videos:
            offers[video].append((rank, track))

    found = {}
    for video, own in offers.items():
        best = min(own)[0]
        tracks = tuple(track for rank, track in own if rank == best)
        found[video] = Found(_name(video, root), ours.videos[video], tracks)
    holders = {folder for video in offers for folder in video.parents} | offers.keys()
    for video, frames in ours.videos.items():
        is_part = video.name.lower() in IMAGE_FOLDERS or _among([video], _STACK_SUFFIXES)
        if video not in holders and (video in problems or not (is_part or frames == root)):
            problem = problems.get(video, f"no track file {where}")
            found[video] = Found(_name(video, root), frames, problem=problem)
    for track in problems.keys() - ours.videos.keys():
        found[track] = Found(track.relative_to(home).as_posix(), None, (track,), problems[track])
    # All else in a sequence's folder, such as depth images or attributes, is about that clip.
    clips = [clip for path, clip in found.items() if offers.keys().isdisjoint(path.parents)]
    clips += {*ours.unreadable, *theirs.unreadable}
    return sorted(clips, key=lambda clip: (_natural(clip.name), str(clip.video), clip.tracks))


def _beside(videos: Collection[Path]) -> Match:
    """A track goes to the video beside it that has its name, or else to its folder's only one."""
    owners: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    movies: dict[Path, list[Path]] = defaultdict(list)
    for video in videos:
        owners[video.parent][_folded(_stem(video))].append(video)
        movies[video.parent] += _among([video], _MOVIE_SUFFIXES)

    def match(track: Path) -> tuple[int, list[Path]]:
        folder = track.parent.parent if track.match("gt/gt.txt") else track.parent
        if named := _videos_of(track.stem, lambda name: owners[folder].get(name, [])):
            return 1, named
        if _is_ground_truth(track) and len(movies[folder]) == 1:
            return 2, movies[folder]
        is_own = _is_ground_truth(track) or _folded(track.stem) == _folded(folder.name)
        return 0 if _is_ground_truth(track) else 2, [folder] * (is_own and folder in videos)

    return match


def _by_name(videos: Collection[Path], root: Path, home: Path) -> Match:
    """A track under `home` goes to the videos under `root` that have its name.

    Folders that both trees have, such as `train` and `test`, tell videos of one name apart.
    """
    owners: dict[str, list[Path]] = defaultdict(list)
    for video in videos:
        owners[_folded(_stem(video))].append(video)
    places = {video: set(video.relative_to(root).parts[:-1]) for video in videos}
    all_places = set().union(*places.values())

    def match(track: Path) -> tuple[int, list[Path]]:
        while track != home and _is_ground_truth(track) and not owners[_folded(track.stem)]:
            track = track.parent  # In `bee/gt/gt.txt`, the sequence's folder has the name.
        place = set(track.relative_to(home).parts[:-1])
        shared = place & all_places
        named = _videos_of(_stem(track), lambda n: [v for v in owners[n] if shared <= places[v]])
        # Files of the same name in a further folder, such as UAV123's `att`, are attributes.
        return len(place - shared), named

    return match


def _is_searched(folder: Path) -> bool:
    """Whether `folder` is neither hidden nor a link back to a folder above it."""
    is_loop = os.path.islink(folder) and any(map(folder.samefile, folder.parents))  # noqa: PTH114
    return not (is_loop or folder.name.startswith(_HIDDEN))


def _is_plan(file: Path) -> bool:
    """Whether `file` is the table that `plan` wrote, whose x and y are the tracker's."""
    with suppress(OSError):
        if file.suffix.lower() == ".csv" and file.is_file():
            with file.open("rb") as stream:
                return bool(_PLAN_HEADER.search(stream.read(200)))
    return False


def _among(files: list[Path], suffixes: Collection[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _videos_of(stem: str, videos_named: Callable[[str], list[Path]]) -> list[Path]:
    """The videos whose name is the longest beginning of the track's: `a_b` for `a_b_labels.csv`.

    A number can't follow, since `clip_2.csv` and `clip (2).csv` are tracks of other videos than
    `clip.mp4`. So is `clip_labels (2).csv`, which goes to `clip (2).mp4`.
    """
    name = _folded(re.sub(r"DLC|DeepCut", r" \g<0>", stem))
    beginnings = [name[: end.start()] for end in re.finditer(r" (?!\W*\d)|$", name)][::-1]
    if number := _COPY_NUMBER.search(name):
        beginnings = [f"{b}{gap}{number[0]}" for b in beginnings for gap in (" ", "")]
    for beginning in [_folded(stem), *beginnings]:
        if videos := videos_named(beginning):
            # Names that differ only in case or separators each keep their own track.
            return [video for video in videos if stem.startswith(video.stem)] or videos
    return []


def _is_ground_truth(path: Path) -> bool:
    return bool(_GROUND_TRUTH.fullmatch(_folded(path.stem)))


def _stem(path: Path) -> str:
    return path.name if os.path.isdir(path) else path.stem  # noqa: PTH112


def _name(path: Path, root: Path) -> str:
    """The path of a video or a folder within `root`, with no suffix."""
    if path == root:
        return Path(os.path.realpath(root)).name
    return (path.parent.relative_to(root) / _stem(path)).as_posix()


def _folded(name: str) -> str:
    return re.sub(r"[\s_.-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _natural(name: str) -> list[str | int]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
