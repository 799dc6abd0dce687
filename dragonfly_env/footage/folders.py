"""Which files of a folder are clips, and which track files belong to each."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dragonfly_env.footage.pairing import WITHOUT_A_TRACK
from dragonfly_env.utils.errors import InputError
from dragonfly_env.utils.files import existing_path
from dragonfly_env.video.images import IMAGE_FOLDERS
from dragonfly_env.video.images import SUFFIXES as IMAGE_SUFFIXES

_MOVIE_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".gif", ".h264", ".m2ts", ".m4v", ".mj2", ".mjpeg", ".mjpg"}
    | {".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv"}
)
# These may just as well hold something else, so they count as videos only beside a track.
_STACK_SUFFIXES = frozenset({".npy", ".tif", ".tiff"})
_TRACK_SUFFIXES = frozenset(
    {".csv", ".dat", ".h5", ".hdf5", ".json", ".mat", ".tsv", ".txt", ".xls", ".xlsx", ".xml"}
)
_GROUND_TRUTH = re.compile(r"(ground ?truth|gt)( .*)?")
# What a browser or a file manager adds to a name that is taken.
_COPY_NUMBER = re.compile(r"\(\d+\)$")
_PLAN_HEADER = re.compile(rb"target_x\W+target_y\W+action\W+move\W+cost")
_ELSEWHERE = "If the tracks have a folder of their own, give it as tracks="


class Found(NamedTuple):
    """A clip's files. `name` is its path within the data set, with no suffix.

    `video` is None for a file that may be a track and has no video. `problem` is the reason why
    the clip can't be used, where that is plain already.
    """

    name: str
    video: Path | None
    tracks: tuple[Path, ...] = ()
    problem: str = ""


# A folder, with its files and its folders. Removing some of the last keeps the walk out of them.
_Level = tuple[Path, list[Path], list[Path]]


def find_clips(given: str | os.PathLike[str], apart: str | os.PathLike[str] | None) -> list[Found]:
    """The clips in the `given` folder and the folders below it, in natural order: 2 before 10.

    Their tracks lie beside them, or else in the folder `apart`.
    """
    if not (folder := existing_path("folder", given)).is_dir():
        raise InputError(
            f"{folder} is a file. Give a folder of clips, or one video with its track (load_task "
            f"in Python, --track on the command line). If you have no track yet: {WITHOUT_A_TRACK}"
        )
    tracks = None if apart is None else existing_path("tracks", apart)
    if tracks and not tracks.is_dir():
        raise InputError(
            f"tracks {tracks} is a file. Give the folder that holds each clip's track."
        )
    found: list[Found] = []

    def walk(root: Path) -> Iterator[_Level]:
        return _walk(root, lambda at, why: found.append(Found(_name(at, root), at, problem=why)))

    if tracks is None:
        clips = [clip for level in walk(folder) for clip in _side_by_side(folder, *level)]
    else:
        files = [file for _, own, _ in walk(tracks) for file in _among(own, _TRACK_SUFFIXES)]
        clips = list(_by_name(folder, list(_videos(walk(folder))), tracks, files))
    return sorted(found + clips, key=lambda c: (_natural(c.name), str(c.video), c.tracks))


def _side_by_side(
    root: Path, folder: Path, files: list[Path], folders: list[Path]
) -> Iterator[Found]:
    """The clips of one folder. Those of its `folders` that belong to a clip are removed."""
    name = _name(folder, root)
    movies, images = _among(files, _MOVIE_SUFFIXES), _among(files, IMAGE_SUFFIXES)
    owners = _by_stem([*movies, *_among(files, _STACK_SUFFIXES), *folders])
    paired: dict[Path, list[Path]] = {movie: [] for movie in movies}
    unpaired = []
    for track in _among(files, _TRACK_SUFFIXES):
        videos = _videos_of(track.stem, owners, _is_video)
        for video in videos:
            paired.setdefault(video, []).append(track)
        if not videos:
            unpaired.append(track)

    truths = [track for track in unpaired if _is_ground_truth(track)]
    truths += filter(os.path.isfile, [folder / "gt" / "gt.txt"])
    image_folders = [each for each in folders if each.name.lower() in IMAGE_FOLDERS]
    frames = image_folders[0] if image_folders else folder
    if truths and len(movies) == 1 and not paired[movies[0]]:
        paired[movies[0]], unpaired = truths, []
    elif truths and not movies and (images or image_folders):
        # All else in a sequence's folder, such as depth images or attributes, is about that clip.
        folders.clear()
        yield Found(name, frames, tuple(truths))
        return
    elif not paired and (image_folders or (len(images) > 1 and folder != root)):
        if own := [track for track in unpaired if _folded(track.stem) == _folded(folder.name)]:
            folders.clear()
            yield Found(name, frames, tuple(own))
            return
        problem = f"it has images, and no track such as groundtruth.txt. {_ELSEWHERE}"
        yield Found(name, frames, problem=problem)
        folders[:] = [each for each in folders if each not in image_folders]

    for video, own in paired.items():
        problem = f"no track file beside {video.name} starts with its name. {_ELSEWHERE}"
        yield Found(_name(video, root), video, tuple(own), "" if own else problem)
    for track in unpaired:
        problem = f"it is a track, and no video has its name. {_ELSEWHERE}"
        yield Found(track.relative_to(root).as_posix(), None, (track,), problem)
    folders[:] = [each for each in folders if each not in paired]


def _videos(levels: Iterable[_Level]) -> Iterator[Path]:
    """Every video file, and the folder of every sequence of images."""
    for folder, files, folders in levels:
        yield from (movies := _among(files, _MOVIE_SUFFIXES))
        if any(each.name.lower() in IMAGE_FOLDERS and _is_video(each) for each in folders):
            folders.clear()
            yield folder
        elif len(_among(files, IMAGE_SUFFIXES)) > 1 and not movies:
            yield folder
        yield from _among(files, _STACK_SUFFIXES)


def _by_name(root: Path, videos: list[Path], home: Path, tracks: list[Path]) -> Iterator[Found]:
    """Pair the `videos` under `root` with the `tracks` under `home`.

    Folders that both trees have, such as `train` and `test`, tell videos of one name apart.
    """
    owners = _by_stem(videos)
    places = {video: set(video.relative_to(root).parts[:-1]) for video in videos}
    all_places = set().union(*places.values())

    def lies_in(place: set[str], video: Path) -> bool:
        return place & all_places <= places[video]

    offers: dict[Path, list[tuple[int, Path]]] = {}
    problems: dict[Path, str] = {}
    for track in tracks:
        named = track
        while named != home and _is_ground_truth(named) and _folded(named.stem) not in owners:
            named = named.parent  # In `bee/gt/gt.txt`, the sequence's folder has the name.
        place = set(named.relative_to(home).parts[:-1])
        own = _videos_of(_stem(named), owners, partial(lies_in, place))
        if len({video.parent.resolve() for video in own}) > 1:
            rivals = ", ".join(_name(video, root) for video in own[:4])
            problem = f"{track} has the name of several videos ({rivals}). Load each one's folder."
            problems |= dict.fromkeys(own, problem)
            continue
        for video in own:
            offers.setdefault(video, []).append((len(place - places[video]), track))
        if not own:
            problem = f"it is a track, and no video in {root} has its name"
            yield Found(track.relative_to(home).as_posix(), None, (track,), problem)

    for video in videos:
        if video in offers:
            # Files of the same name in a further folder, such as UAV123's `att`, are attributes.
            fewest, _ = min(offers[video])
            own = [track for detours, track in offers[video] if detours == fewest]
            yield Found(_name(video, root), video, tuple(own))
        elif video in problems or not (video == root or _among([video], _STACK_SUFFIXES)):
            problem = problems.get(video, f"no track file in {home} starts with its name")
            yield Found(_name(video, root), video, problem=problem)


def _walk(
    folder: Path, on_error: Callable[[Path, str], None], above: frozenset[str] = frozenset()
) -> Iterator[_Level]:
    """As `os.walk` does, but through links too, and without the output of `plan`."""
    if (real := os.path.realpath(folder)) in above:
        return  # A link has led back to a folder that is being searched.
    try:
        files, folders = _listing(folder)
    except OSError as error:
        on_error(folder, f"{folder} can't be read: {error.strerror}")
        return
    if plans := {file for file in files if _is_plan(file)}:
        plans |= {folder / "path.webm", folder / "region.webm"}
    yield folder, [file for file in files if file not in plans], folders
    for each in folders:
        yield from _walk(each, on_error, above | {real})


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files and the folders in `folder`, without the hidden ones that systems leave."""
    files: list[Path] = []
    folders: list[Path] = []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if not entry.name.startswith((".", "~$", "__MACOSX")):
                (folders if os.path.isdir(entry) else files).append(Path(entry))  # noqa: PTH112
    return files, folders


def _is_plan(file: Path) -> bool:
    """Whether `file` is the table that `plan` wrote, whose x and y are the tracker's."""
    with suppress(OSError):
        if file.suffix.lower() == ".csv" and file.is_file():
            with file.open("rb") as stream:
                return bool(_PLAN_HEADER.search(stream.read(200)))
    return False


def _among(files: list[Path], suffixes: frozenset[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _by_stem(videos: list[Path]) -> dict[str, list[Path]]:
    owners: dict[str, list[Path]] = {}
    for video in videos:
        owners.setdefault(_folded(_stem(video)), []).append(video)
    return owners


def _videos_of(
    stem: str, owners: dict[str, list[Path]], fits: Callable[[Path], bool]
) -> list[Path]:
    """The videos whose name is the longest beginning of the track's: `a_b` for `a_b_labels.csv`.

    A number can't follow, since `clip_2.csv` and `clip (2).csv` are tracks of other videos than
    `clip.mp4`. So is `clip_labels (2).csv`, which goes to `clip (2).mp4`.
    """
    name = _folded(re.sub(r"DLC|DeepCut", r" \g<0>", stem))
    beginnings = [name[: end.start()] for end in re.finditer(r" (?!\W*\d)|$", name)][::-1]
    if number := _COPY_NUMBER.search(name):
        beginnings = [f"{b}{gap}{number[0]}" for b in beginnings for gap in (" ", "")]
    for beginning in [_folded(stem), *beginnings]:
        if videos := list(filter(fits, owners.get(beginning, ()))):
            # Names that differ only in case or separators each keep their own track.
            return [video for video in videos if stem.startswith(video.stem)] or videos
    return []


def _is_video(path: Path) -> bool:
    """Whether `path` is a file, or a folder of images that has no ground truth of its own."""
    try:
        files, _ = _listing(path)
    except OSError:
        return True
    return bool(_among(files, IMAGE_SUFFIXES)) and not any(map(_is_ground_truth, files))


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
