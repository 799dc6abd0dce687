import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from dragonfly_env import Task
from dragonfly_env.builtin.flights import DIFFICULTIES, candidate_flights, greedy_ratio
from dragonfly_env.utils.cache import digest
from dragonfly_env.utils.errors import InputError

BANDS = {"easy": (1.05, 1.3), "medium": (1.3, 2), "hard": (2, np.inf)}


@pytest.fixture(scope="module")
def flights():
    return {
        difficulty: np.array([Task.builtin(i, difficulty=difficulty).targets for i in range(40)])
        for difficulty in DIFFICULTIES
    }


def reference_ratio(flight):
    """Greedy play by hand, over the shortest path through the graph of stages and positions."""
    xs = [x for x in range(55, 1226) if (x - flight[0, 0]) % 110 == 0]
    ys = [y for y in range(55, 666) if (y - flight[0, 1]) % 110 == 0]
    points = list(itertools.product(xs, ys))
    number = {point: i for i, point in enumerate(points)}
    moves = [(0, 0), (-110, 0), (110, 0), (0, -110), (0, 110)]
    neighbors = [
        [number[x + dx, y + dy] for dx, dy in moves if (x + dx, y + dy) in number]
        for x, y in points
    ]
    costs = ((np.array(points) - flight[:, np.newaxis]) ** 2).sum(axis=2)

    start = here = number[tuple(flight[0])]
    greedy = 0
    for stage in range(1, 30):
        here = min(neighbors[here], key=costs[stage].__getitem__)
        greedy += costs[stage, here]

    n = len(points)
    sources, ends = np.array([(i, j) for i in range(n) for j in neighbors[i]], np.int32).T
    layers = n * np.arange(29, dtype=np.int32)[:, np.newaxis]
    edges = ((layers + sources).ravel(), (layers + n + ends).ravel())
    # Every path has 29 edges. Adding 1 to each keeps a free edge from reading as no edge.
    graph = csr_array((costs[1:, ends].ravel() + 1.0, edges), shape=(30 * n, 30 * n))
    return greedy / (dijkstra(graph, indices=start)[-n:].min() - 29)


@pytest.mark.parametrize("difficulty", BANDS)
def test_greedy_falls_behind_as_far_as_the_difficulty_says(flights, difficulty):
    least, limit = BANDS[difficulty]
    for flight in flights[difficulty]:
        assert least <= reference_ratio(flight) < limit


def test_rejected_flights_are_scored_rightly_too():
    candidates = list(itertools.islice(candidate_flights(0, "medium"), 20))
    ratios = [reference_ratio(flight) for flight in candidates]
    assert min(ratios) < 1.3
    assert [greedy_ratio(flight) for flight in candidates] == pytest.approx(ratios)


@pytest.mark.parametrize("difficulty", DIFFICULTIES)
def test_flights_hover_cruise_and_dart_inside_the_frame(flights, difficulty):
    points = flights[difficulty]
    speeds = np.linalg.norm(np.diff(points, axis=1), axis=2)
    assert speeds.max() <= 110
    assert (points >= 70).all()
    assert (points <= (1210, 650)).all()
    for is_in_bout in (speeds < 15, (speeds > 25) & (speeds < 70), speeds > 80):
        assert is_in_bout.any(axis=1).all()


def test_harder_flights_dart_more(flights):
    easy, medium, hard = (
        (np.linalg.norm(np.diff(flights[name], axis=1), axis=2) > 80).mean() for name in BANDS
    )
    assert easy < medium < hard


def test_flights_start_anywhere_and_go_any_way(flights):
    starts = flights["medium"][:, 0]
    courses = flights["medium"][:, 8] - starts
    assert len(np.unique(starts > (640, 360), axis=0)) == 4
    assert len(np.unique(courses > 0, axis=0)) == 4


def test_flights_never_change(flights):
    """Published results rest on these."""
    assert {name: digest(points.tolist()) for name, points in flights.items()} == {
        "easy": "1ed0835e716a57102d89eb0045a8a6d2",
        "medium": "bf43048b83dfce4c75f122d563470646",
        "hard": "ad5c33e54813bfb9d9c540dca02ac243",
    }


def test_any_whole_number_is_an_index():
    indices = [0, 2**32, 2**63 - 1, 2**64 - 1, 2**64]
    assert len({Task.builtin(index).targets.tobytes() for index in indices}) == len(indices)
    assert Task.builtin(np.uint64(2**64 - 1)) == Task.builtin(2**64 - 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"index": -1}, "index must be"),
        ({"index": 1.5}, "index must be"),
        ({"index": True}, "index must be"),
        ({"difficulty": "brutal"}, "'easy', 'medium', 'hard'"),
        ({"scenery": -1}, "scenery must be"),
        ({"scenery": "pond"}, "scenery must be"),
        ({"background": 3}, "background must be a path"),
        ({"background": "no-such-pond.jpg"}, "background .*no-such-pond.jpg doesn't exist"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(InputError, match=message):
        Task.builtin(**{"index": 0, **arguments})


def test_another_process_gets_the_same_key_without_opencv_or_numba():
    script = (
        "import sys; from dragonfly_env.task import Task; "
        "print(Task.builtin(7).key, 'cv2' in sys.modules, 'numba' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [str(Task.builtin(7).key), "False", "False"]
