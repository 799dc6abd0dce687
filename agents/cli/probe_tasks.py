"""From `probe`'s flags to the tasks that it samples, fits on and scores on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agents.cli.lists import parse_names, parse_numbers
from agents.cli.options import TaskOptions
from agents.cli.tasks import folder_tasks, refuse
from agents.probe import Sample, split_by_clip
from agents.probe.encoders.ranking import SUITE
from agents.probe.splitting import varied_first
from dragonfly_env import InputError, Task, load_suite, load_task
from dragonfly_env.utils.errors import one_of, whole_number

TRAIN_SIZE, TEST_SIZE = 40, 15


@dataclass(frozen=True)
class ProbeTasks:
    """The flags that name the footage. Making one checks that they go together."""

    video: Path | None
    track: Path | None
    clips: Path | None
    builtin: str | None
    options: TaskOptions
    seed: int
    tracks: Path | None = None

    def __post_init__(self) -> None:
        sources = {"--video": self.video, "--clips": self.clips, "--tasks": self.builtin}
        given = [flag for flag, value in sources.items() if value is not None]
        if len(given) > 1:
            raise InputError(f"give either {given[0]} or {given[1]}, not both")
        if self.track is not None and self.video is None:
            raise InputError("--track needs a --video")
        if self.tracks is not None and self.clips is None:
            raise InputError("--tracks can only be given with --clips")
        if self.track is None and self.clips is None:
            usable = {"region_size", "downscale"} if self.video else set()
            if unused := sorted(self.options.keys() - usable):
                needed = "--track" if self.video else "--video"
                raise InputError(f"--{unused[0].replace('_', '-')} needs a {needed}")

    def sample(self, regions: int) -> tuple[str, Sample]:
        """The name of the regions' source, and a sample of them."""
        if self.video is not None and self.track is None:
            return str(self.video), Sample.without_track(
                self.video, **self.options, regions=regions, seed=self.seed
            )
        if self.video is not None:
            source, tasks = str(self.video), self._own
        elif self.clips is not None:
            source, tasks = f"{self._own[0].clip} in {self.clips}", self._own[:1]
        else:
            listed = "0" if self.builtin is None else self.builtin
            tasks = [Task.builtin(index) for index in parse_numbers("--tasks", listed)]
            source = f"built-in task{'s' * (len(tasks) > 1)} {listed}"
        return source, Sample(tasks, regions=regions, seed=self.seed)

    def split(
        self, train_size: int | None, test_size: int | None
    ) -> tuple[str, list[Task], list[Task]]:
        """The training tasks and the test tasks, after a sentence that describes them."""
        train_size, test_size = _sizes(train_size, test_size, TEST_SIZE)
        if self.clips is not None:
            train, test = split_by_clip(self._own, seed=self.seed)
            train, test = train[:train_size], test[:test_size]
            fitted, scored = (len({task.clip for task in tasks}) for tasks in (train, test))
            subject = (
                f"Fitted on {_count(len(train), 'task')} from {_count(fitted, 'clip')} in "
                f"{self.clips}, and scored on {len(test)} from {_count(scored, 'other clip')}."
            )
            return subject, train, test
        raise InputError("holding clips out needs --clips")

    def encoder_splits(
        self, names: str | None, data: Path | None, train_size: int | None, test_size: int | None
    ) -> dict[str, tuple[str, list[Task], list[Task]]]:
        """What `split` gives, for `--clips` or for each of the game's splits that is named."""
        train_size, test_size = _sizes(train_size, test_size, TEST_SIZE)
        reason = "can't be given with --encoders, which needs --splits or a folder of --clips"
        refuse(reason, video=self.video, tasks=self.builtin)
        if self.clips is not None:
            refuse("can't be given with --clips", splits=names, data=data)
            return {"clips": self.split(train_size, test_size)}
        suite, chosen = load_suite(SUITE, data), {}
        scored = [name for name, split in suite.splits.items() if split.role != "train"]
        for name in parse_names("--splits", names or "wild-validation" + ",real-test" * bool(data)):
            split = suite.splits[one_of("--splits", name, scored)]
            if name not in suite:
                raise InputError(f"{name} needs --data, the folder of the real clips")
            order, fitted_on = varied_first if split.clips else list, f"{split.look}-train"
            train, test = order(suite[fitted_on])[:train_size], order(suite[name])[:test_size]
            subject = (
                f"Fitted on {_count(len(train), 'task')} of {suite.name}'s {fitted_on}, and scored "
                f"on {len(test)} of {name}."
            )
            chosen[name] = subject, train, test
        return chosen

    @cached_property
    def _own(self) -> list[Task]:
        if self.video is not None:
            return [load_task(self.video, self.track, **self.options)]
        return [named.task for named in folder_tasks(self.clips, self.tracks, self.options)]


def _sizes(train: int | None, test: int | None, default_test: int) -> tuple[int, int]:
    return (
        whole_number("--train-size", TRAIN_SIZE if train is None else train, 1),
        whole_number("--test-size", default_test if test is None else test, 1),
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
