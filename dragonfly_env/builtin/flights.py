"""The built-in flights: bouts of hovering, darting and cruising, on which greedy falls behind.

Published results depend on these numbers, so a flight must never change. Chance comes from
`random.Random.random`, whose sequence Python keeps from version to version, and the rest is
arithmetic and square roots. A point is the complex number `x + iy`.
"""

import itertools
import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import numpy as np

from dragonfly_env.models.chain import Motion, fly
from dragonfly_env.models.tracking import Difficulty, Lattice

FRAME_SHAPE = (30, 720, 1280)
"""The frames, height and width of every built-in task."""

REGION_SIZE = 110
"""The paper's region size, which is also the farthest that the dragonfly moves in a frame."""

_STAGES, _HEIGHT, _WIDTH = FRAME_SHAPE
_MARGIN = 70


class Grade(NamedTuple):
    """A difficulty's flight parameters, in pixels and frames, and the flights that it accepts."""

    cruise_speed: float
    dart_speed: float
    dart_length: tuple[float, float]
    hover_frames: tuple[int, int]
    cruise_frames: tuple[int, int]
    # A dart takes the most diagonal of this many directions: the tracker has no diagonal move.
    dart_choices: int
    # Greedy's cost over the optimum: at least the first, and below the second.
    ratio: tuple[float, float]


GRADES = {
    "easy": Grade(40, 85, (250, 450), (3, 5), (5, 9), 3, (1.05, 1.3)),
    "medium": Grade(50, 100, (300, 550), (2, 4), (4, 7), 3, (1.3, 2.0)),
    "hard": Grade(65, 108, (500, 900), (2, 3), (2, 4), 6, (2.0, math.inf)),
}

DIFFICULTIES = tuple(GRADES)
"""The difficulties' names, from the easiest to the hardest."""


def draw_flight(index: int, difficulty: str) -> np.ndarray:
    """The first of `candidate_flights` whose ratio suits the difficulty: `(30, 2)` whole pixels."""
    least, limit = GRADES[difficulty].ratio
    candidates = candidate_flights(index, difficulty)
    return next(flight for flight in candidates if least <= greedy_ratio(flight) < limit)


def live_flight(index: int) -> np.ndarray:
    """A flight of the Markov chain from the frame's center, with no selection."""
    random = Random(index).random
    return fly(Motion(), (random() for _ in range(_STAGES - 1)))


def candidate_flights(index: int, difficulty: str) -> Iterator[np.ndarray]:
    """Yield random flights with this difficulty's parameters, without end."""
    random = Random(index * len(DIFFICULTIES) + DIFFICULTIES.index(difficulty))
    while True:
        points = itertools.islice(_Flier(random, GRADES[difficulty]).fly(), _STAGES)
        yield np.array([(round(point.real), round(point.imag)) for point in points], np.int64)


def greedy_ratio(flight: np.ndarray) -> float:
    """Greedy play's cost on a flight, over the optimum."""
    lattice = Lattice.through(flight[0], region_size=REGION_SIZE, width=_WIDTH, height=_HEIGHT)
    found = Difficulty(lattice, flight)
    return found.greedy / found.optimal


class _Flier:
    """A dragonfly that hovers, darts and cruises, in that order, over and over."""

    def __init__(self, random: Random, grade: Grade) -> None:
        self._chance = random.random
        self._grade = grade
        self._position = self._anywhere()
        self._velocity = 0j

    def fly(self) -> Iterator[complex]:
        """Its position in each frame, forever."""
        yield self._position
        bouts = itertools.cycle([self._hover, self._dart, self._cruise])
        # It never starts with a dart, which no tracker could get ahead of.
        for bout in itertools.islice(bouts, 2 * self._between(0, 1), None):
            for self._velocity in bout():
                ahead = self._position + self._velocity
                self._position = complex(
                    min(max(ahead.real, _MARGIN), _WIDTH - _MARGIN),
                    min(max(ahead.imag, _MARGIN), _HEIGHT - _MARGIN),
                )
                yield self._position

    def _hover(self) -> Iterator[complex]:
        for _ in range(self._between(*self._grade.hover_frames)):
            yield 0.2 * self._velocity + 8 * complex(self._chance() - 0.5, self._chance() - 0.5)

    def _dart(self) -> Iterator[complex]:
        """A straight line at top speed. A first step at half speed gives its direction away."""
        grade = self._grade
        courses = (self._course(*grade.dart_length) for _ in range(grade.dart_choices))
        course = max(courses, key=lambda c: min(abs(c.real), abs(c.imag)) / _length(c))
        velocity = course * (grade.dart_speed / _length(course))
        yield 0.5 * velocity
        yield from itertools.repeat(velocity, int(_length(course) / grade.dart_speed))

    def _cruise(self) -> Iterator[complex]:
        """A curve that eases from the present velocity toward some distant point."""
        course = self._course(300, math.inf)
        speed = self._grade.cruise_speed * (0.7 + 0.3 * self._chance())
        wanted = course * (speed / _length(course))
        for _ in range(self._between(*self._grade.cruise_frames)):
            yield 0.5 * (self._velocity + wanted)

    def _course(self, shortest: float, longest: float) -> complex:
        """The way from here to a random point of the frame, within these distances."""
        while True:
            course = self._anywhere() - self._position
            if shortest <= _length(course) <= longest:
                return course

    def _anywhere(self) -> complex:
        return complex(
            _MARGIN + (_WIDTH - 2 * _MARGIN) * self._chance(),
            _MARGIN + (_HEIGHT - 2 * _MARGIN) * self._chance(),
        )

    def _between(self, least: int, most: int) -> int:
        return least + int((most - least + 1) * self._chance())


def _length(vector: complex) -> float:
    return math.sqrt(vector.real * vector.real + vector.imag * vector.imag)
