"""The report's films. Each is one task, with the agents' actions beside the optimal ones."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from agents.bench.film_pictures import pictures
from agents.bench.report_rows import Episode, Row
from agents.bench.report_splits import Picks
from agents.bench.results import _describe_env
from agents.bench.run import Run
from agents.bench.tables import ratio_text
from agents.bench.tasks import NamedTask
from dragonfly_env import InputError
from dragonfly_env.envs import core_of

MOST_ASKED = 20
_MOST_EPISODES = 2000
_MOST_EVEN_STAGES = 80
_PICTURE_BYTES = 3_300_000
# With more agents that see pictures, a film holds the pictures of only those that it is for.
_FEW_VIEWERS = 3


def check_names(runs: Sequence[Run], names: Sequence[str]) -> None:
    """Refuse a task to animate that none of `runs` is scored on."""
    known = {named.name: None for run in runs for named in run.test if isinstance(named, NamedTask)}
    if len(names) > MOST_ASKED:
        raise InputError(f"a report animates at most {MOST_ASKED} tasks, not {len(names)}")
    if unknown := [name for name in names if name not in known]:
        example = f" Give a name as results.csv has it, such as {min(known)!r}." if known else ""
        raise InputError(f"can't animate {unknown[0]!r}, since no such task is scored.{example}")


def films(rows: Sequence[Row], picks: Picks, asked: Sequence[str]) -> dict[Any, dict[str, Any]]:
    """By `Episode.film`, the films of the tasks named in `asked` and of the picked episodes.

    Footage takes most of the page's size. It goes to the tasks in `asked`, or else to the leading
    picks while `_PICTURE_BYTES` last. The other films show the paths alone.
    """
    # Episodes are sorted from the best, so each row's worst seed remains.
    played: dict[Any, dict[int, Episode]] = defaultdict(dict)
    for each in (each for row in rows for own in row.episodes.values() for each in own):
        if each.film:
            played[each.film][each.place] = each
    ranked, leading = _ranked(rows, picks)
    chosen: dict[Any, dict[Episode, str]] = {k: {} for n in asked for k in played if k[0] == n}
    pictured = {*chosen} or {each.film for each in leading}
    for episode, kind in ranked:
        chosen.setdefault(episode.film, {}).setdefault(episode, kind)

    width = int(np.clip(1400 / math.sqrt(1 if asked else len(pictured) or 1), 360, 720))
    made: dict[Any, dict[str, Any]] = {}
    room = math.inf if asked else _PICTURE_BYTES
    for key, own in list(chosen.items())[: max(len(asked), _MOST_EPISODES // len(rows))]:
        others = [each for each in played[key].values() if all(p.place != each.place for p in own)]
        episodes: list[Any] = sorted([*own, *others], key=lambda each: each.place)
        # A picked episode is followed first, and on a task that was asked for, the latest learner.
        candidates = episodes[::-1] if key[0] in asked else own
        focus = max(candidates, key=lambda each: rows[each.place].interest)
        film = _film(episodes[0].task, episodes)
        film.update(number=len(made), focus=episodes.index(focus), reason=own.get(focus, ""))
        if key in pictured and room > 0:
            seeing = [each for each in episodes if each.run.reads_frames]
            if not asked and len({each.place for each in seeing}) > _FEW_VIEWERS:
                seeing = [each for each in seeing if each in leading]
            paths = [(each.run, each.measures["positions"]) for each in seeing]
            shown = pictures(episodes[0].task, film["stages"], width, paths)
            room -= sum(map(len, shown["frames"] + shown["seen"]))
            if room > 0 or not made:
                for each, view in zip(seeing, shown.pop("views"), strict=True):
                    film["trackers"][episodes.index(each)]["view"] = view
                film.update(shown)
        made[key] = film
    return made


def _ranked(rows: Sequence[Row], picks: Picks) -> tuple[list[tuple[Episode, str]], set[Episode]]:
    """The picks with their kinds, the most interesting first, and those that should have footage.

    These are the learners' worst in each split, and their typical one where they were trained.
    """
    most, keyed = max(row.interest for row in rows if row.group), []
    for row in rows:
        suite, looks = row.group and row.group.finished[0][0].protocol, row.names[2].split("+")
        splits = sorted(row.episodes, key=lambda s: not (suite and suite.splits[s].look in looks))
        for turn, split in enumerate(splits):
            for kind, episode in picks[row.place, split].items():
                leads = row.interest == most and (turn == 0 or (kind == "worst" and most > 1))
                keyed.append(((not leads, -row.interest, turn, -row.place, kind), episode, kind))
    keyed = sorted((each for each in keyed if each[1].film), key=lambda each: each[0])
    return [(each, kind) for _, each, kind in keyed], {each for key, each, _ in keyed if not key[0]}


def _film(named: NamedTask, episodes: Sequence[Any]) -> dict[str, Any]:
    """A long task is cut down to evenly spaced stages, and each agent's first mistake and end."""
    task, lattice, keys = named.task, named.task.lattice, dict[str, _AnswerKey]()
    steps = []
    for each in episodes:
        if (rules := _describe_env(each.run)) not in keys:
            keys[rules] = _AnswerKey(named, each.run)
        steps.append(keys[rules].grade(each.measures["positions"], each.measures.get("actions")))
    count, height, width = task.footage.shape
    mistakes = {next((stage for stage, step in enumerate(own) if step[2]), 0) for own in steps}
    even = range(0, count, math.ceil(count / _MOST_EVEN_STAGES))
    stages = sorted({*even, *mistakes, *(len(own) - 1 for own in steps), count - 1})
    trackers = [
        {
            "place": each.place,
            "seed": each.run.seed,
            "score": ratio_text(each.score),
            "lost": bool(each.measures.get("lost")),
            "controls": keys[_describe_env(each.run)].model.controls.tolist(),
            "steps": [own[stage] for stage in stages if stage < len(own)],
        }
        for each, own in zip(episodes, steps, strict=True)
    ]
    shape = {"width": width, "height": height, "lattice": vars(lattice), "stages": stages}
    targets = task.targets[stages].tolist()
    return {"task": named.name, **shape, "targets": targets, "trackers": trackers}


class _AnswerKey:
    """Grades episodes anew, since a stored `regret_by_stage` may be the mean over all draws."""

    def __init__(self, named: NamedTask, run: Run) -> None:
        self.model: Any = core_of(run.env.with_tasks([named]).make()).scenarios[0].model
        self._discount = run.settings.get("discount", 1.0)
        self._state_at = cache(named.task.lattice.state_at)
        self._step = cache(self._grade_step)

    def grade(
        self, positions: Sequence[Any], actions: Sequence[Any] | None
    ) -> list[tuple[Any, ...]]:
        """Each stage's state, action and regret, and after a mistake the optimal actions."""
        states = [self._state_at(tuple(position)) for position in positions]
        taken = actions if actions and np.ndim(actions) == 1 else [None] * (len(states) - 1)
        moves = zip(range(len(taken)), states, taken, states[1:], strict=False)
        return [*(self._step(*move) for move in moves), (states[-1], None, 0)]

    def _grade_step(self, stage: int, state: int, action: Any, after: int) -> tuple[Any, ...]:
        model = self.model
        # Earlier releases stored no actions, and a wrapper may have changed the agent's own.
        possible = [a for a in model.tie_order.tolist() if after in model.successors[state, a]]
        if action not in possible:
            if not possible or (model.successors.shape[2] > 1 and len(possible) > 1):
                return state, None, 0  # It may have stayed, or any move may have slipped.
            action = possible[0]
        costs = model.optimal_action_costs(stage, state, self._discount)
        is_best = np.isclose(costs, costs.min(), rtol=1e-9, atol=0)
        if is_best[action]:
            return state, action, 0
        regret = self._discount ** (stage + 1) * (costs[action] - costs.min())
        best = np.flatnonzero(is_best & model.action_masks[state]).tolist()
        return state, action, round(regret) if regret >= 100 else float(f"{regret:.3g}"), best
