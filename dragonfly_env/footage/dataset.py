"""A folder of clips, read into tasks, with an account of what was left out."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from dragonfly_env.footage.episodes import cut
from dragonfly_env.footage.folders import Found, find_clips
from dragonfly_env.footage.pairing import LabeledClip
from dragonfly_env.footage.sharing import group_by_footage
from dragonfly_env.footage.tracks import read_track
from dragonfly_env.task import Task
from dragonfly_env.utils.errors import InputError, flag, whole_number
from dragonfly_env.utils.files import user_path
from dragonfly_env.utils.progress import progress

# When no clip is usable, the reasons are mostly the same one.
_REASONS_IN_AN_ERROR = 5


class Dataset:
    """The work of `load_tasks`, which says what the arguments mean, with `check_options` done.

    Attributes:
        clips: each clip and track that gave tasks, with those tasks.
        skipped: the name of each clip that can't be used, and the reason.
        remarks: the name of each copy, or of a clip that lost a track or its name, and the reason.
    """

    def __init__(
        self,
        folder: Any,
        options: SimpleNamespace,
        stages: int = 30,
        tracks: Any = None,
        strict: bool = False,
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
        if not self.clips and not self.skipped:
            raise InputError(
                f"{self.folder} holds no clips. Give a folder of videos, each with a track of the "
                "same name beside it, or of image sequences, each with its groundtruth.txt."
            )
        if not self.clips:
            title = f"no clip in {self.folder} can be used, of {len(self.skipped)}:"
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
