"""Which files of a folder are clips, and which track files belong to each."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dragonfly_env.footage.video.images import SUFFIXES as IMAGE_SUFFIXES

_MOVIE_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".gif", ".h264", ".m2ts", ".m4v", ".mj2", ".mjpeg", ".mjpg"}
    | {".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv"}
)
# These may just as well hold something else, so they count as videos only beside a track.
_STACK_SUFFIXES = frozenset({".npy", ".tif", ".tiff"})
_TRACK_SUFFIXES = frozenset(
    {".csv", ".dat", ".h5", ".hdf5", ".json", ".mat", ".tsv", ".txt", ".xls", ".xlsx", ".xml"}
)
# Where OTB, LaSOT, MOTChallenge and VOT keep a sequence's images, and what they call its track.
IMAGE_FOLDERS = ("img", "img1", "color")
_GROUND_TRUTH = re.compile(r"(ground ?truth|gt)( .*)?")


@dataclass(frozen=True)
class Found:
    """A clip's files. `name` is its path within the data set, with no suffix.

    `video` is None for a file that may be a track and has no video. `problem` is the reason why
    the clip can't be used, where that is plain already.
    """

    name: str
    video: Path | None
    tracks: tuple[Path, ...] = ()
    problem: str = ""


def find_clips(folder: Path) -> list[Found]:
    """The clips in `folder` and the folders below it, in natural order: 2 before 10."""
    found = _search(folder, folder, frozenset())
    return sorted(found, key=lambda clip: (_natural(clip.name), str(clip.video), clip.tracks))


def _search(folder: Path, root: Path, above: frozenset[str]) -> Iterator[Found]:
    if (real := os.path.realpath(folder)) in above:
        return  # A link has led back to a folder that is being searched.
    name = Path(real).name if folder == root else folder.relative_to(root).as_posix()
    try:
        files, folders = _listing(folder)
    except OSError as error:
        yield Found(name, folder, problem=f"{folder} can't be read: {error.strerror}")
        return
    movies, images = _among(files, _MOVIE_SUFFIXES), _among(files, IMAGE_SUFFIXES)
    tracks = _among(files, _TRACK_SUFFIXES)

    owners: dict[str, list[Path]] = {}
    for video in [*movies, *_among(files, _STACK_SUFFIXES), *folders]:
        owners.setdefault(_folded(video.name if video in folders else video.stem), []).append(video)
    paired: dict[Path, list[Path]] = {movie: [] for movie in movies}
    unpaired = []
    for track in tracks:
        videos = _videos_of(track, owners)
        for video in videos:
            paired.setdefault(video, []).append(track)
        if not videos:
            unpaired.append(track)

    truths = [track for track in unpaired if _GROUND_TRUTH.fullmatch(_folded(track.stem))]
    truths += filter(os.path.isfile, [folder / "gt" / "gt.txt"])
    image_folders = [each for each in folders if each.name.lower() in IMAGE_FOLDERS]
    if truths and len(movies) == 1 and not paired[movies[0]]:
        paired[movies[0]], unpaired = truths, []
    elif truths and not movies and (images or image_folders):
        # All else in a sequence's folder, such as depth images or attributes, is about that clip.
        yield Found(name, image_folders[0] if image_folders else folder, tuple(truths))
        return
    elif not paired and (image_folders or (len(images) > 1 and folder != root)):
        video = image_folders[0] if image_folders else folder
        if own := [track for track in unpaired if _folded(track.stem) == _folded(folder.name)]:
            yield Found(name, video, tuple(own))
            return
        yield Found(name, video, problem="it has images, and no track such as groundtruth.txt")
        folders = [each for each in folders if each not in image_folders]

    for video, own in paired.items():
        path = video.relative_to(root)
        problem = "" if own else f"no track file beside {video.name} starts with its name"
        clip = path if video in folders else path.with_suffix("")
        yield Found(clip.as_posix(), video, tuple(own), problem)
    for track in unpaired:
        yield Found(track.relative_to(root).as_posix(), None, (track,))
    for each in folders:
        if each not in paired:
            yield from _search(each, root, above | {real})


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files and the folders in `folder`, without the hidden ones that systems leave."""
    files: list[Path] = []
    folders: list[Path] = []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if not entry.name.startswith((".", "~$", "__MACOSX")):
                (folders if os.path.isdir(entry) else files).append(Path(entry))  # noqa: PTH112
    return files, folders


def _among(files: list[Path], suffixes: frozenset[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _videos_of(track: Path, owners: dict[str, list[Path]]) -> list[Path]:
    """The videos whose name is the longest beginning of the track's: `a_b` for `a_b_labels.csv`.

    A number can't follow, since `clip_2.csv` is the track of another video than `clip.mp4`.
    """
    words = _folded(re.sub(r"DLC|DeepCut", r" \g<0>", track.stem)).split(" ")
    beginnings = [
        " ".join(words[:count])
        for count in range(len(words), 0, -1)
        if count == len(words) or not words[count][0].isdigit()
    ]
    for beginning in [_folded(track.stem), *beginnings]:
        videos = [video for video in owners.get(beginning, ()) if _is_video(video)]
        if videos:
            # Names that differ only in case or separators each keep their own track.
            return [video for video in videos if track.stem.startswith(video.stem)] or videos
    return []


def _is_video(path: Path) -> bool:
    """Whether `path` is a file, or a folder of images that has no ground truth of its own."""
    try:
        files, _ = _listing(path)
    except OSError:
        return True
    has_truth = any(_GROUND_TRUTH.fullmatch(_folded(file.stem)) for file in files)
    return bool(_among(files, IMAGE_SUFFIXES)) and not has_truth


def _folded(name: str) -> str:
    return re.sub(r"[\s_.-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _natural(name: str) -> list[str | int]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
