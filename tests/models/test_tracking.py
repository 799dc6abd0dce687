import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragonfly_env import Action, InputError
from dragonfly_env.models import Lattice, TrackingModel

moves = st.tuples(st.integers(-3, 3), st.integers(-3, 3))


@given(
    seed=st.integers(0, 999),
    controls=st.lists(moves, max_size=6),
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    distance=st.sampled_from(["squared", "absolute"]),
    slip=st.sampled_from([0, 0.3]),
    outcomes=st.integers(1, 3),
    discount=st.sampled_from([1, 0.9, 0]),
)
def test_the_stencil_equals_the_plain_backup(
    seed, controls, shape, distance, slip, outcomes, discount
):
    rng = np.random.default_rng(seed)
    lattice = Lattice.through((2, 2), region_size=5, width=5 * shape[0], height=5 * shape[1])
    model = TrackingModel(
        lattice,
        rng.integers(-5, 50, (7, outcomes, 2)),
        rng.dirichlet(np.ones(outcomes), 7),
        controls=[*controls, (0, 0)],
        distance=distance,
        slip=slip,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dragonfly_env.models.tracking._WORTH_COMPILING", 0)
        compiled = model.solve(discount)
    values = np.zeros(model.n_states)
    for stage in reversed(range(7)):
        values = model.backup(stage, values, discount)
        np.testing.assert_allclose(compiled[stage], values, rtol=1e-12)


@pytest.mark.parametrize(
    "controls", [[(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)], [(1, 1), (-2, 0)]]
)
def test_reachable_states_are_those_that_some_actions_reach(make_task, controls):
    task = make_task(1)
    model = TrackingModel(task.lattice, task.targets, controls=controls)
    points = {tuple(point): state for state, point in enumerate(model.positions.tolist())}
    for stage in (4, 0, 2, 5):
        ends = set()
        for plan in itertools.product(controls, repeat=stage):
            x, y = task.start
            for dx, dy in plan:
                if (x + 10 * dx, y + 10 * dy) in points:
                    x, y = x + 10 * dx, y + 10 * dy
            ends.add(points[x, y])
        assert model.reachable(stage).tolist() == sorted(ends)


def test_ties_go_to_stay_and_then_to_the_lowest_action(make_task):
    task = make_task()
    model = TrackingModel(task.lattice, task.targets)
    costs = np.array([[1, 1, 1, 1, 1], [2, 1, 1, 3, 2], [2, 1, 1, 3, 1.05]])
    assert model.best_actions(costs).tolist() == [Action.STAY, Action.RIGHT, Action.RIGHT]
    assert model.best_actions(costs, 0.1).tolist() == [Action.STAY, Action.RIGHT, Action.STAY]


def test_a_table_past_the_limit_is_refused():
    lattice = Lattice.through((0, 0), region_size=4, width=1000, height=1000)
    with pytest.raises(InputError, match=r"20,000 stages of 62,500 states.*frame_stride"):
        TrackingModel(lattice, np.zeros((20_000, 2))).solve()
