"""The suite's score of a policy that was trained elsewhere."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from agents._adapter import call_with
from agents.bench._envs import EnvDescription
from agents.bench._scoring import Score
from agents.bench._standings import SplitScores, differences, out_of_view_share
from agents.bench._suite_table import SCORE_MEANING, ratio_text, with_interval
from agents.bench._suite_tasks import scored_splits, split_tasks, title_of
from agents.bench.records import Measures
from agents.bench.statistics import Estimate
from agents.representations import find_representation
from dragonfly_env import InputError, load_suite
from dragonfly_env._progress import progress
from dragonfly_env.suite import Suite

_UNKNOWN_HERE = ("steps", "seconds", "cpu_seconds", "is_exact")


@dataclass(frozen=True)
class SuiteScore:
    """What `score_policy` returns. Print it for a table.

    Attributes:
        suite: the suite's name.
        scores: each split's score, with `.value` and a 95% `.interval`.
        differences: the paired differences between splits, by names such as `"shake - scenery"`.
        episodes: a dict for each policy and task, ready for `pandas.DataFrame`. It has the `split`,
            the `task`'s name, the `policy`'s place in the list, `cost`, `optimal_cost`, `regret`,
            `ratio_to_optimum`, `regret_by_stage`, `regret_out_of_view` and `positions`.
    """

    suite: str
    scores: Mapping[str, Estimate]
    differences: Mapping[str, Estimate]
    episodes: Sequence[Measures] = field(repr=False)

    def __str__(self) -> str:
        lines = [["split", "score", "regret out of view", "worst task"]]
        for split, score in self.scores.items():
            episodes = [each for each in self.episodes if each["split"] == split]
            worst = max(episodes, key=lambda each: each["ratio_to_optimum"])
            share = out_of_view_share(episodes)
            unseen = "" if share is None else f"{share:.0%}"
            named = f"{worst['task']} ({ratio_text(worst['ratio_to_optimum'])})"
            lines.append([split, with_interval(score), unseen, named])
        for pair, difference in self.differences.items():
            lines.append([pair, with_interval(difference, signed=True), "", ""])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([*table, "", f"{self.suite}. {SCORE_MEANING}"])


def score_policy(
    policy: Any,
    suite: Suite | None = None,
    *,
    splits: Sequence[str] | None = None,
    representation: str | Callable[[gym.Env], gym.Env] = "scene",
    quick: bool = False,
) -> SuiteScore:
    """Play a trained policy once on every task of the suite's test splits, and score it.

    Args:
        policy: an object with `act(observation, info)` or `act(observation)`, a model with
            Stable-Baselines3's `predict`, or a function from an observation to an action. If it
            has a `start_episode()`, or else a `reset()`, that is called before each episode. Give a
            list of policies, one from each training seed, for an interval that covers the seeds.
        suite: by default `visual-v1`. `load_suite("visual-v1", data=...)` adds the `real` split.
        splits: score on these in place of the test splits, such as `["validation"]` for tuning.
        representation: what the policy sees. It is a name as in `bench`, or a function that puts
            the env, which shows the state, in your wrappers.
        quick: play only the tasks over each split's first scenery, by default of `validation`.
    """
    suite = load_suite() if suite is None else suite
    if not isinstance(suite, Suite):
        raise InputError(f"suite must be what load_suite returns, not {suite!r}")
    policies = policy if isinstance(policy, list | tuple) else [policy]
    players = [_Player(each) for each in policies]
    if not players:
        raise InputError("the list of policies is empty")
    wrap = _wrapper(representation)
    plain = EnvDescription(options={"preview": suite.observation["preview"]})
    names = scored_splits(suite, splits, quick=quick)
    tasks = {name: split_tasks(suite, name, quick=quick) for name in names}

    played = {}
    for split, named in tasks.items():
        episodes: dict[int, list[Measures]] = {place: [] for place in range(len(players))}
        with wrap(plain.with_tasks(named).make()) as env:
            for index in progress(range(len(named)), f"Scoring on {split}"):
                for place, player in enumerate(players):
                    where = {"split": split, "task": named[index].name, "policy": place}
                    episodes[place].append({**where, **player.play(env, index)})
        played[split] = SplitScores([each.name for each in named], episodes)
    return SuiteScore(
        title_of(suite, quick=quick),
        {split: scores.score() for split, scores in played.items()},
        differences(played),
        [each for split in played.values() for own in split.episodes.values() for each in own],
    )


def _wrapper(representation: str | Callable[[gym.Env], gym.Env]) -> Callable[[gym.Env], gym.Env]:
    found = find_representation(representation) if isinstance(representation, str) else None
    if getattr(found or representation, "fit", None) is not None:
        raise InputError(
            "this representation is fitted to an env's tasks, and must not be fitted to test "
            "tasks. Give a function that wraps the env with the encoder that the policy was "
            "trained on."
        )
    wrap = found or representation
    if not callable(wrap):
        raise InputError(f"representation must be a name or a function, not {representation!r}")
    return wrap


class _Player:
    """Makes an agent of any of the kinds of policy that `score_policy` takes."""

    def __init__(self, policy: Any) -> None:
        methods = (getattr(policy, name, None) for name in ("act", "predict", "__call__"))
        if isinstance(policy, type) or not any(map(callable, methods)):
            raise InputError(
                "a policy must be a function from an observation to an action, or an object with "
                f"act or predict, not {policy!r}"
            )
        self._policy = policy
        self._act = getattr(policy, "act", None)
        self._takes_info = self._act is not None and _takes_info(self._act)
        self._memory: Any = None

    def start_episode(self) -> None:
        self._memory, self._is_first = None, True
        methods = (getattr(self._policy, name, None) for name in ("start_episode", "reset"))
        if start := next(filter(callable, methods), None):
            start()

    def play(self, env: gym.Env, index: int) -> Measures:
        score = Score(self, env, index, 0, None)
        measures = {**score.point(0, np.zeros(2)), **score.details()}
        return {name: value for name, value in measures.items() if name not in _UNKNOWN_HERE}

    def act(self, observation: Any, info: dict[str, Any]) -> Any:
        if self._act is not None:
            action = self._act(observation, info) if self._takes_info else self._act(observation)
        elif hasattr(self._policy, "predict"):
            action = self._predict(observation)
        else:
            action = self._policy(observation)
        # An array or a tensor that holds one action.
        return action.item() if tuple(getattr(action, "shape", [0])) in ((), (1,)) else action

    def _predict(self, observation: Any) -> Any:
        """A recurrent model gets back the state that it returned."""
        start, self._is_first = np.array([self._is_first]), False
        offered = {"state": self._memory, "episode_start": start, "deterministic": True}
        answer = call_with(self._policy.predict, offered, observation)
        action, self._memory = answer if isinstance(answer, tuple) else (answer, None)
        return action


def _takes_info(act: Callable[..., Any]) -> bool:
    """Whether `act` needs a second argument, or has an optional one that is named `info`."""
    second = list(inspect.signature(act).parameters.values())[1:2]
    return any(
        each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        and (each.default is each.empty or each.name == "info")
        for each in second
    )
