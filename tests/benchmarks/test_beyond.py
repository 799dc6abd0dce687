import gymnasium as gym
import numpy as np
import pytest
import typer

from agents import Greedy, evaluate
from benchmarks import replanning, scale
from benchmarks.measuring import measure


def test_a_wider_code_holds_the_states_that_whitened_pixels_cannot():
    assert [scale.overcompleteness_for(n) for n in (243, 1323, 5043, 21675)] == [1, 4, 16, 64]
    *_, coded = scale.run(7, 30, 4)
    *_, whitened = scale.run(7, 30, None)
    assert coded < 1e-6
    assert whitened > 10


def test_the_worst_excess_agrees_with_evaluate():
    env = gym.make("DragonflyChase-v0", size=2, horizon=8)
    model = env.unwrapped.model
    starts = [
        {"offset": offset, "last_move": "RSD"[move]}
        for offset, move in zip(model.offsets.tolist(), model.last_moves, strict=True)
    ]
    results = [evaluate(Greedy(env), env, options=start) for start in starts]
    worst = max(result.expected_cost - result.expected_optimal_cost for result in results)
    stage_costs = np.tile(model.cost(0, np.arange(27)), (8, 1))
    assert scale.worst_excess(model, stage_costs, 0) == pytest.approx(worst)
    assert worst > 0


def test_a_size_that_cannot_fit_is_refused(capsys):
    with pytest.raises(typer.Exit):
        scale.main([200], stages=2)
    assert "GB are free" in " ".join(capsys.readouterr().err.split())


@pytest.mark.slow
def test_peak_memory_is_that_of_the_work_alone():
    small, large = (measure(np.ptp, range(count)) for count in (2, 3_000_000))
    assert large.result == 2_999_999
    assert large.peak_bytes - small.peak_bytes > 24_000_000


def test_rollout_mends_a_policy_whose_flight_has_changed(make_task):
    ratios, seconds = replanning.compare([make_task(1, stages=8, width=90, height=80)], detours=2)
    base, rollout, *_ = ratios.values()
    assert all(1 <= rollout[change] <= base[change] for change in replanning.CHANGES)
    assert rollout[2.0] < base[2.0]
    assert len(seconds["greedy"]) == 7 * 2 * len(replanning.CHANGES)
