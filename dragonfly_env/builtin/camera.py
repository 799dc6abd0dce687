"""A built-in task's frames: insects, drawn with their heads toward +x, over a background."""

import itertools
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from random import Random
from typing import Any

import cv2
import numpy as np

from dragonfly_env.builtin.canvas import Canvas, Color, Layer, ellipse, mix
from dragonfly_env.builtin.flights import FRAME_SHAPE, REGION_SIZE, candidate_flights
from dragonfly_env.builtin.riverbank import Riverbank
from dragonfly_env.frames import Footage
from dragonfly_env.models.chain import REACH, Motion, fly
from dragonfly_env.utils.cache import digest, integer_key
from dragonfly_env.utils.files import existing_path
from dragonfly_env.video import Clip, open_video
from dragonfly_env.video.clip import SUFFIXES

# Every sprite lies within this many pixels of its center.
_REACH = 64
_CENTER = complex(_REACH, _REACH)
_STAGES, _HEIGHT, _WIDTH = FRAME_SHAPE
_POSES = 5

_VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"}
# The noise is uniform, within this many gray levels either way.
_NOISE = 3.0
# A hand-held camera: a slow drift, a sway and a tremor. Each has a period in frames and a size.
_SWAYS = ((19.0, 1.0), (9.0, 0.6), (4.0, 0.25))

# Rendering streams a task anew in each episode. A riverbank takes about 20 MB.
_riverbank = lru_cache(maxsize=2)(Riverbank)

# Body and eyes of a scarlet darter, a blue emperor and a golden skimmer.
_SPECIES = (
    ((244, 62, 36), (170, 44, 34)),
    ((56, 178, 255), (40, 150, 150)),
    ((255, 176, 30), (168, 84, 30)),
)
_DARK = (20, 16, 20)
_SOOT = (24, 18, 18)
_MEMBRANE = (240, 246, 252)
_VEIN = (96, 88, 84)


def _both_sides(points: np.ndarray) -> np.ndarray:
    """Points around a sprite's center, and their mirror images across its long axis."""
    return _CENTER + np.stack([points, points.conj()])


def paint(frame: np.ndarray, sprite: np.ndarray, center: np.ndarray, angle: float) -> None:
    """Lay a square RGBA sprite of any resolution over an RGB or gray frame, turned by `angle`."""
    left, top = int(center[0]) - _REACH, int(center[1]) - _REACH
    patch = frame[max(top, 0) : max(top + 2 * _REACH, 0), max(left, 0) : max(left + 2 * _REACH, 0)]
    if not patch.size:
        return
    middle = (len(sprite) - 1) / 2
    turn = cv2.getRotationMatrix2D((middle, middle), -np.degrees(angle), 1)
    turned = cv2.warpAffine(sprite, turn, sprite.shape[:2])
    if len(sprite) != 2 * _REACH:
        turned = cv2.resize(turned, (2 * _REACH, 2 * _REACH), interpolation=cv2.INTER_AREA)
    turned = turned[max(-top, 0) :, max(-left, 0) :][: patch.shape[0], : patch.shape[1]]
    if frame.ndim == 3:
        patch[:] = Layer(turned).over(patch)
    else:
        behind = cv2.multiply(patch, 255 - turned[..., 3], scale=1 / 255)
        patch[:] = cv2.add(behind, cv2.cvtColor(turned, cv2.COLOR_RGBA2GRAY))


def headings(flight: np.ndarray) -> np.ndarray:
    """The angle that it faces in each frame. While it hovers, it turns toward its next dart."""
    steps = np.gradient(flight[:, 0] + 1j * flight[:, 1])
    stages = np.arange(len(steps))
    nearness = 0.3 ** np.abs(stages[:, np.newaxis] - stages)
    return np.angle((nearness * steps).sum(axis=1))


def idle_headings(seed: int) -> np.ndarray:
    """A slow turn, which tells nothing of where a live flight has been or will go."""
    return 2 * np.pi * Random(seed).random() + 0.1 * np.arange(_STAGES)


def dragonfly_sprite(seed: int, stage: int, *, sharp: bool = True) -> np.ndarray:
    """The sprite of the species that `seed` picks. If `sharp`, it is turned at twice its size."""
    return _sprite(_paint_dragonfly, _SPECIES[seed % len(_SPECIES)], 2 * stage % _POSES, 1 + sharp)


@cache
def _sprite(painter: Callable[..., None], colors: Any, pose: int, scale: int = 1) -> np.ndarray:
    canvas = Canvas(2 * _REACH, 2 * _REACH, zoom=4)
    painter(canvas, colors, 2 * np.pi * pose / _POSES)
    return canvas.finish(scale=scale)


def _paint_dragonfly(canvas: Canvas, colors: tuple[Color, Color], phase: float) -> None:
    # The hind wings are the broader pair, and beat out of step with the forewings.
    _paint_wings(canvas, root=16, sweep=1.88, chord=0.54, phase=phase + 1.6)
    _paint_wings(canvas, root=22, sweep=1.35, chord=0.44, phase=phase)

    color, eye_color = colors
    legs_and_claspers = [[26, 32 + 8j, 38 + 8j], [23, 27 + 9j, 32 + 11j], [-48, -52 + 2j, -54 + 1j]]
    canvas.trace(_both_sides(np.array(legs_and_claspers)), _DARK, width=0.7)
    segments = np.linspace(-46, 9, 9)
    girths = np.array([2.2, 3.0, 3.1, 2.8, 2.7, 2.8, 3.0, 3.4, 4.2])
    _paint_parts(canvas, segments, np.full(9, 4.8), girths, color)
    joints = (segments[:-1] + 3.4)[:, np.newaxis] + np.outer(girths[:-1], [-1j, 1j])
    canvas.trace(_CENTER + joints, _DARK, width=0.7)
    face_and_thorax = np.array([36.5, 21])
    _paint_parts(canvas, face_and_thorax, np.array([3.5, 10]), np.array([3.2, 6.2]), color)
    canvas.trace(_both_sides(np.array([14 + 2j, 21 + 3j, 28 + 2j])), _DARK, width=0.7)
    _paint_parts(canvas, 34 + np.array([-3.3j, 3.3j]), np.full(2, 4), np.full(2, 3.7), eye_color)


def _paint_wings(canvas: Canvas, *, root: float, sweep: float, chord: float, phase: float) -> None:
    """A pair of wings. Each is drawn from 0 to 1 along its span, with its chord toward +i."""

    def placed(shape: np.ndarray, lag: float = 0.0) -> np.ndarray:
        length, angle = 45 + 2 * np.cos(phase - lag), sweep + 0.16 * np.sin(phase - lag)
        return _both_sides(root + 2j + shape * length * np.exp(1j * angle))

    span = (1 - np.cos(np.linspace(0, np.pi, 16))) / 2
    girth = np.sqrt(span * (1 - span))
    leading = span - 0.08j * girth
    trailing = span + 1j * chord * girth * (1.1 - 0.3 * span)
    outline = np.concatenate([leading, trailing[::-1]])
    veins = leading + np.outer([0.3, 0.62], trailing - leading)
    ribs = np.stack([leading[3:-3], trailing[2:-4]], axis=1)
    wingspot = np.array([0.8, 0.89]) - 0.01j

    canvas.fill(placed(outline, lag=1.3), _MEMBRANE, opacity=0.2)
    canvas.fill(placed(outline), _MEMBRANE, opacity=0.68)
    for lines in (veins, ribs, outline):
        canvas.trace(placed(lines), _VEIN, width=0.25, opacity=0.8)
    canvas.trace(placed(leading), _DARK, width=0.5, opacity=0.9)
    canvas.trace(placed(wingspot), _DARK, width=1.6)


def _paint_parts(
    canvas: Canvas, middles: np.ndarray, lengths: np.ndarray, girths: np.ndarray, color: Color
) -> None:
    """Rounded parts with a dark rim and a highlight, one of which shows on any background."""
    canvas.fill(_CENTER + ellipse(middles, lengths + 0.8, girths + 0.8), _DARK)
    for size, tone in ((1, mix(color, _DARK, 0.3)), (0.78, color), (0.36, mix(color, 255, 0.55))):
        canvas.fill(_CENTER + ellipse(middles, size * lengths, size * girths), tone)


def draw_distractors(count: int, seed: int, pasts: Sequence[int]) -> Iterator[tuple]:
    """Yield each distractor's sprites, positions and angles. A higher count only adds to a lower.

    An insect flies just as the dragonfly does, and a leaf drifts. In a live task, `pasts` has a
    seed for each stage that comes from the flight up to there.
    """
    chance = Random(seed).random
    first_kind = int(chance() * len(_KINDS))
    for number in range(count):
        kind = list(_KINDS)[(first_kind + number) % len(_KINDS)]
        painter, colors = _KINDS[kind]
        variety, own_seed = int(chance() * len(colors)), int(chance() * 2**48)
        if kind == "leaf":
            positions, angles = _drift(Random(own_seed))
        elif pasts:
            random = Random(own_seed).random
            start = Motion(*(int(random() * (2 * reach + 1)) - reach for reach in REACH))
            positions = fly(start, (Random(own_seed + past).random() for past in pasts[:-1]))
            angles = idle_headings(own_seed + 1)
        else:
            positions = next(candidate_flights(own_seed, "medium"))
            angles = headings(positions)
        poses = [(stage + variety) % _POSES for stage in range(_STAGES)]
        yield [_sprite(painter, colors[variety], pose) for pose in poses], positions, angles


def _drift(random: Random) -> tuple[np.ndarray, np.ndarray]:
    """A leaf blows across, swinging and turning. Past an edge it comes back at the opposite one."""
    x, y, speed, way, fall, phase, spin = (random.random() for _ in range(7))
    stages = np.arange(_STAGES)
    swing = np.sin(0.7 * stages + 2 * np.pi * phase)
    xs = _WIDTH * x + np.sign(way - 0.5) * (30 + 30 * speed) * stages + 25 * swing
    ys = _HEIGHT * y + (6 + 16 * fall) * stages - 30 * swing**2
    wrapped = np.column_stack([xs, ys]) % (_WIDTH + _REACH, _HEIGHT + _REACH) - _REACH / 2
    return wrapped.round().astype(np.int64), (spin - 0.5) * stages + 0.6 * swing


def _paint_butterfly(canvas: Canvas, color: Color, phase: float) -> None:
    spread = 0.8 + 0.2 * np.cos(2 * phase)

    def wings(shape: np.ndarray) -> np.ndarray:
        return _both_sides(shape.real + 1j * spread * shape.imag)

    along = np.linspace(0, 1, 25)
    # Each wing is a fan from the body: its middle angle, half its opening, and its length.
    for middle, opening, length in ((2.25, 0.75, 29), (1.15, 0.58, 41)):
        fan = np.exp(1j * (middle + opening * (2 * along - 1)))
        edge = length * fan * np.sin(np.pi * along) ** 0.3 * (1.06 - 0.16 * along)
        canvas.fill(wings(edge), _SOOT)
        canvas.fill(wings(0.83 * edge), color)
        canvas.fill(wings(0.4 * edge), mix(color, _SOOT, 0.22))
        canvas.trace(wings(np.outer(edge[4:-3:4], [0, 0.9])), _SOOT, width=0.4)
        canvas.fill(wings(ellipse(0.915 * edge[4:-3:3], 1.1, 1.1)), (250, 246, 236))
    canvas.trace(_both_sides(np.array([13, 22 + 3j, 27 + 7j])), _SOOT, width=0.6)
    body = ellipse(np.array([-7, 5, 12.5]), np.array([11, 6, 2.6]), np.array([2.2, 3.2, 2.6]))
    canvas.fill(_CENTER + body, (52, 40, 34))


def _paint_bumblebee(canvas: Canvas, color: Color, phase: float) -> None:
    legs = [[13, 20 + 14j, 27 + 16j], [7, 6 + 18j, 1 + 23j], [0, -10 + 19j, -19 + 22j]]
    canvas.trace(_both_sides(np.array(legs)), _SOOT, width=1.3)
    canvas.trace(_both_sides(np.array([26 + 2j, 32 + 5j, 35 + 10j])), _SOOT, width=0.8)
    # From the tail to the head: each band's middle, half length, half width and color.
    for middle, length, girth, tone in (
        (-22, 8, 10, (240, 236, 226)),
        (-14, 10, 15, _SOOT),
        (-7, 8, 16, color),
        (-1, 6, 14, _SOOT),
        (23, 5.5, 7, _SOOT),
        (13, 8, 12, color),
        (7, 9, 13, _SOOT),
    ):
        fur = np.exp(2j * np.pi * np.linspace(0, 1, 91)) * (1 + 0.05 * (-1) ** np.arange(91))
        canvas.fill(_CENTER + middle + length * fur.real + 1j * girth * fur.imag, tone)
    wing = 8 + 8j + ellipse(13, 13, 5) * np.exp(1j * (2.1 + 0.25 * np.sin(phase)))
    canvas.fill(_both_sides(wing), (214, 206, 190), opacity=0.6)
    canvas.trace(_both_sides(wing), _SOOT, width=0.3, opacity=0.7)


def _paint_leaf(canvas: Canvas, color: Color, phase: float) -> None:
    along = np.linspace(0, 1, 29)
    midrib = 68 * along - 32 + 5j * np.sin(np.pi * along)
    # It rolls as it falls, which narrows it. Every other point is a tooth of its edge.
    girth = (
        (16 + 4 * np.cos(phase)) * np.sin(np.pi * along**0.75) * (1 - 0.08 * (np.arange(29) % 2))
    )
    for side, tone in ((1j, mix(color, _SOOT, 0.2)), (-1j, color)):
        half = _CENTER + np.concatenate([midrib + side * girth, midrib[::-1]])
        canvas.fill(half, tone)
        veins = np.column_stack([midrib[2:22:4], (midrib + 0.85 * side * girth)[6:26:4]])
        canvas.trace(_CENTER + veins, mix(color, _SOOT, 0.5), width=0.5)
        canvas.trace(half, mix(color, _SOOT, 0.7), width=0.6)
    canvas.trace(_CENTER + np.array([-43 - 4j, -32]), mix(color, _SOOT, 0.6), width=1.3)


_KINDS = {
    "butterfly": (_paint_butterfly, ((250, 150, 36), (248, 244, 226), (250, 222, 70))),
    "bumblebee": (_paint_bumblebee, ((250, 204, 40), (236, 150, 40))),
    "leaf": (_paint_leaf, ((244, 196, 60), (226, 104, 40), (190, 206, 84))),
}


class Backdrop(Footage):
    """A file's first frames, as many as a built-in task can show, made to cover its frame.

    From a folder of videos, `scenery` picks one. One that has mostly images is itself a video.
    """

    def __init__(self, path: str | os.PathLike[str], scenery: int = 0) -> None:
        path = existing_path("background", path)
        names = sorted(file.name for file in path.glob("[!.]*") if file.is_file())
        videos = [name for name in names if Path(name).suffix.lower() in _VIDEO_SUFFIXES]
        if len(videos) > sum(Path(name).suffix.lower() in SUFFIXES for name in names):
            path /= videos[scenery % len(videos)]
        source = open_video(path).source
        self._clip = Clip(source, range(min(source.count, _STAGES)))
        self.frame_numbers = self._clip.frame_numbers
        self.shape = (len(self.frame_numbers), _HEIGHT, _WIDTH)

    @cached_property
    def key(self) -> str:
        return digest("backdrop", self._clip.key)

    def stream(self, *, color: bool = False, start: int = 0) -> Generator[np.ndarray, None, None]:
        for picture in self._clip.stream(color=color, start=start):
            # The largest middle part that has the frame's proportions.
            height, width = picture.shape[:2]
            scale = min(height / _HEIGHT, width / _WIDTH)
            rows, columns = round(scale * _HEIGHT), round(scale * _WIDTH)
            middle = picture[(height - rows) // 2 :, (width - columns) // 2 :][:rows, :columns]
            method = cv2.INTER_AREA if scale > 1 else cv2.INTER_CUBIC
            yield cv2.resize(middle, (_WIDTH, _HEIGHT), interpolation=method)


class Take:
    """What one task does to a background: its looks, as in `Task.builtin`, and the dragonfly."""

    def __init__(self, flight: np.ndarray, scenery: int, is_live: bool, **looks: Any) -> None:
        # A live frame may depend on the flight only up to its own stage.
        seed = integer_key(scenery if is_live else flight.tolist())
        pasts = [integer_key(flight[: end + 1]) for end in range(_STAGES)] if is_live else []
        self.clutter = looks.get("clutter", 1)
        self._flight, self._scenery = flight, scenery
        self._headings = idle_headings(seed) if is_live else headings(flight)
        self._shifts = _sway(looks["shake"], seed + 1) if "shake" in looks else []
        self._distractors = list(draw_distractors(looks.get("distractors", 0), seed, pasts))

    def frame(self, background: np.ndarray, stage: int, *, sharp: bool) -> np.ndarray:
        """A new frame, from this stage's gray or RGB background."""
        frame = background.copy() if self.clutter else np.zeros_like(background)
        if 0 < self.clutter < 1:
            cv2.convertScaleAbs(frame, dst=frame, alpha=self.clutter)
        if self._shifts:
            right, down = self._shifts[stage]
            top, bottom, left, far = max(down, 0), max(-down, 0), max(right, 0), max(-right, 0)
            kept = frame[bottom : _HEIGHT - top, far : _WIDTH - left]
            # The picture's mirror image fills the strip that the move uncovers.
            border = cv2.BORDER_REFLECT | cv2.BORDER_ISOLATED
            frame = cv2.copyMakeBorder(kept, top, bottom, left, far, border)
        for sprites, positions, angles in self._distractors:
            paint(frame, sprites[stage], positions[stage], angles[stage])
        sprite = dragonfly_sprite(self._scenery, stage, sharp=sharp)
        paint(frame, sprite, self._flight[stage], self._headings[stage])
        return frame


def _sway(regions: float, seed: int) -> list[list[int]]:
    """For each stage, whole pixels to the right and down, with this root mean square."""
    random, shifts = Random(seed).random, np.zeros((_STAGES, 2))
    for axis in shifts.T:
        for period, share in _SWAYS:
            turns = np.arange(_STAGES) / (period * (0.8 + 0.4 * random())) + random()
            axis += share * np.sin(2 * np.pi * turns)
    shifts -= shifts.mean(axis=0)
    scaled = shifts * (regions * REGION_SIZE) / np.sqrt((shifts**2).sum(axis=1).mean())
    return np.rint(scaled).astype(np.int64).tolist()


def film(
    takes: Sequence[Take],
    scenery: int,
    backdrop: Footage | None,
    *,
    color: bool,
    start: int = 0,
    shrink: float | None = None,
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each take's number and its next frame, drawing their common background only once.

    Args:
        shrink: how many times the frames are about to be shrunk, if they are. The background then
            gets its noise, and turns gray, once for all takes.
    """
    is_shared, is_lit = shrink is not None, any(take.clutter for take in takes)
    stages = range(_STAGES)[start:]
    pictures: Iterator[np.ndarray]
    if not is_lit:
        pictures = itertools.repeat(np.zeros((_HEIGHT, _WIDTH, 3), np.uint8))
    elif backdrop is None:
        pictures = map(_riverbank(scenery).at, stages)
    elif is_shared and backdrop.shape[0] > 1:  # One pass serves many tasks, so no frame is kept.
        pictures = (picture for _ in stages for picture in backdrop.stream(color=True))
    else:  # Through the frame cache, so that all the tasks over one background decode it once.
        pictures = itertools.islice(itertools.cycle(backdrop.load(color=True)), start, None)

    for stage, picture in zip(stages, pictures, strict=False):
        if is_shared:
            picture = picture.copy() if color else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
            if is_lit:
                _add_noise(picture, stage, scenery)
        for number, take in enumerate(takes):
            frame = take.frame(picture, stage, sharp=(shrink or 1) < 4)
            if not is_shared:
                _add_noise(frame, stage, scenery, take.clutter)
                frame = frame if color else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
            yield number, frame


def _add_noise(frame: np.ndarray, stage: int, scenery: int, scale: float = 1.0) -> None:
    bits = np.random.PCG64([stage, scenery])
    noise: Any = bits.random_raw(_HEIGHT * _WIDTH // 8).view(np.uint8).reshape(_HEIGHT, _WIDTH)
    if frame.ndim == 3:
        noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)
    cv2.addWeighted(frame, 1, noise, 2 * scale * _NOISE / 255, -scale * _NOISE, dst=frame)
