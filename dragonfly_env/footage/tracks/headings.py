"""What the names in a plain table's header say: which columns hold what, and for which object."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dragonfly_env.footage.tracks import cells

Aliases = list[tuple[str, str]]
"""The names of an x column, each with that of its y column."""


def _axes(*patterns: str) -> Aliases:
    return [(pattern.replace("_", "x"), pattern.replace("_", "y")) for pattern in patterns]


_POINT = _axes("_", "_px", "_pixel", "_pixels", "_pos", "pos_", "position_", "_position", "_coord")
_CENTER = _axes("c_", "_c", *(name for word in cells.MIDDLES for name in (f"{word}_", f"_{word}")))
_NEAR_CORNER = [("left", "top"), ("bbleft", "bbtop"), ("xleft", "ytop")]
_NEAR_CORNER += _axes("_min", "min_", "_1", "_tl", "_topleft", "topleft_", "bbox_", "b_")
_FAR_CORNER = [("right", "bottom"), ("xright", "ybottom")]
_FAR_CORNER += _axes("_max", "max_", "_2", "_br", "_bottomright", "bottomright_")
_SIZE = [re.compile(f"(bb|b?box)?({side})(px)?") for side in ("w|width", "h|height")]
_CONFIDENCES = ("conf", "confidence", "score", "likelihood", "prob", "probability")
_SEEN = ("visible", "visibility", "vis", "exist", "exists", "present", "detected", "found")
_UNSEEN = ("missing", "absent", "absence", "lost", "outside", "invisible", "outofview")
_FLAGS = (*_SEEN, *_UNSEEN)
_HIDDEN = re.compile("|".join([*_UNSEEN, "occlu", "hidden", "invalid", "outof"]))
_NEGATED = re.compile(rf"(not|non|un)({'|'.join(_FLAGS)}|occlu|hidden|seen|valid|inview)")
_CORNERS = {x for x, _ in _NEAR_CORNER + _FAR_CORNER} - {"x1", "x2"}
_NUMBERED_WORD = re.compile(rf"({'|'.join(['[xywh]|width|height', *_CONFIDENCES, *_FLAGS])})(\d+)")
_BOX_WORDS = frozenset({"bb", "bbox", "bounding", "box", "rect", "roi"})
_FILLERS = {"pos", "position", "coord", "coordinate", "loc", "location"}
_FILLERS |= cells.PIXEL_UNITS | cells.LENGTH_UNITS

_NUMBERED = "(idx?|index|n[or]?|num|number)"
_FRAME = re.compile(rf"frames?{_NUMBERED}?|slice")
_FRAME_AT_A_PINCH = re.compile(
    rf"(video|source|original)frame{_NUMBERED}?|framecount(er)?|(image|img){_NUMBERED}|timepoint"
)
_OWNER = re.compile(
    r"(track(er|let)?|trajectory|obj(ect)?|target|particle|individual|animal|subject|person"
    rf"|instance|bodypart|keypoint){_NUMBERED}?|id"
)
_LIKELY_OWNER = re.compile(
    r"(ind|indiv|identity|traj|agent|player|blob|fish|fly|ant|bee|bird|mouse|rat|larva"
    rf"|worm|cell){_NUMBERED}?|(individual|animal|subject|track|object)(name|label)"
)
_LABEL = re.compile(r"(name|label|class|category)(id|name)?")
_CLOCK = re.compile(
    r"(t|(frame)?time(stamp)?)(s|secs?|seconds|ms)?|seconds|idx|index"
    r"|(file|image|img)(file)?(name|path)?|path"
)


class Position(NamedTuple):
    """The columns of one object. A box has a `size` or a `far_corner` too.

    Attributes:
        visibility: the columns that say whether the object was seen.
        is_center: whether `point` is a box's center, and not its top left corner.
    """

    point: list[int]
    confidence: Sequence[int]
    visibility: Sequence[int]
    size: Sequence[int] = ()
    far_corner: Sequence[int] = ()
    is_center: bool = False

    @property
    def places(self) -> list[int]:
        """All its columns."""
        return [*self.point, *self.size, *self.far_corner, *self.confidence, *self.visibility]


class Headings:
    """The cells of a `header`, by their meaning. `rows` are the first rows under it.

    Attributes:
        names: each cell without its case, punctuation, unit, or words such as "position".
        frames: the columns that number the frames.
        clocks: those that only put the rows in order, such as a time or an image's name.
        labels: those that may tell objects apart, or may be mere remarks.
        owners: those that say whose each row is.
        likely_owners: those whose names often mean an id, such as `Ind` or `fish`.
    """

    def __init__(self, header: list[str], rows: Sequence[list[str]] = ()) -> None:
        self._rows = rows
        found = [(_telling_words(cell), cells.foreign_unit(cell)) for cell in header]
        in_pixels = {words for words, unit in found if not unit}
        # Where a column is there in pixels and in another unit, only the pixels count.
        self._words = [() if unit and words in in_pixels else words for words, unit in found]
        self.names = [_name(own) for own in self._words]
        frames, others = self._matching(_FRAME), self._matching(_FRAME_AT_A_PINCH)
        self.frames = frames or others or [0] * (self.names[0] == "f")
        # A data frame's index is saved with no name.
        self.clocks = [0] * (self.names[0] in ("", "unnamed0")) + self._matching(_CLOCK)
        self.labels = self._matching(_LABEL)
        ids = {place for place, own in enumerate(self._words) if own[-1:] == ("id",)}
        self.owners = self._matching(_OWNER) or sorted(ids - {*frames, *others, *self.labels})
        self.likely_owners = [i for i in self._matching(_LIKELY_OWNER) if i not in self.owners]

    def positions(self) -> tuple[dict[str, Position], dict[str, Position]]:
        """One object with no name, and the other pairs beside it, itself under its own name too.

        Where all have names, as `head_x, head_y` or `x1, y1` do, there are no others.
        """
        if (main := self._unnamed()) is None:
            return self._named(), {}
        # x1,y1,x2,y2 beside a center or a size are that box's corners.
        has_corners = self._find(_FAR_CORNER) and "x1" in self.names
        is_boxed = main.size or (has_corners and not main.far_corner)
        corners = _CORNERS | {"x1", "x2"} if is_boxed else _CORNERS
        others = {
            name: main if own.point == main.point and main.is_center else own
            for name, own in self._named().items()
            if name and self.names[own.point[0]] not in corners
        }
        for x, y in self._pairs(_CENTER + _POINT):
            if all(own.point != [x, y] for own in (main, *others.values())):
                others[f"{self.names[x]},{self.names[y]}"] = self.position_at([x, y])
        return {"": main}, others

    def position_at(self, point: list[int], **box: Any) -> Position:
        """A position in these columns, with the header's confidence and visibility."""
        flags = [i for i, name in enumerate(self.names) if name.removeprefix("is") in _FLAGS]
        confidence = [i for i, name in enumerate(self.names) if name in _CONFIDENCES][:1]
        return Position(point, confidence, flags, **box)

    def _unnamed(self) -> Position | None:
        size = [place for side in _SIZE for place in self._matching(side)]
        near, far = self._find(_NEAR_CORNER), self._find(_FAR_CORNER)
        corners = [row[i] for row in self._rows for i in near + far if i < len(row)]
        values = set(cells.truths([cell for cell in corners if not cells.is_missing(cell)]))
        if self._find(_POINT) and values and values <= {0, 1}:
            near = []  # They say in which region the target is, as ezTrack's left and right do.
        if center := self._find(_CENTER):
            return self.position_at(center, size=size, is_center=True)
        # Beside two corners, a width may be the image's. Beside one, x and y may be a centroid.
        if near and far and not (self.names[near[0]] == "x1" and self._numbers_objects()):
            return self.position_at(near, far_corner=far)
        point = (size and near) or self._find(_POINT)
        return self.position_at(point, size=size) if point else None

    def _numbers_objects(self) -> bool:
        """Whether x1 and x2 are two of several objects, or each has further columns of its own."""
        stems = {name[:-1] for name in self.names if name.endswith("1")} - {"x", "y"}
        has_twins = any(f"{stem}2" in self.names for stem in stems)
        return has_twins or not {"x0", "x3"}.isdisjoint(self.names)

    def _named(self) -> dict[str, Position]:
        places = {own: place for place, own in enumerate(self._words)}

        def beside(own: tuple[str, ...], *others: str) -> list[int]:
            twins = (tuple(other if word == "x" else word for word in own) for other in others)
            return [places[twin] for twin in twins if twin in places][:1]

        positions = {}
        for own, place in places.items():
            if own.count("x") == 1 and (y := beside(own, "y")):
                width, height = beside(own, "w", "width"), beside(own, "h", "height")
                size = width + height if width and height else []
                is_center = not set(own).isdisjoint(cells.MIDDLES)
                shared = self.position_at([place, *y])
                confidence = beside(own, *_CONFIDENCES) or shared.confidence
                flags = beside(own, *_FLAGS) or shared.visibility
                name = "_".join(word for word in own if word != "x")
                positions[name] = Position([place, *y], confidence, flags, size, (), is_center)
        return positions

    def _find(self, aliases: Aliases) -> list[int]:
        return next(iter(self._pairs(aliases)), [])

    def _pairs(self, aliases: Aliases) -> list[list[int]]:
        return [list(map(self.names.index, own)) for own in aliases if set(own) <= set(self.names)]

    def _matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [place for place, name in enumerate(self.names) if pattern.fullmatch(name)]


def is_true_if_seen(name: str) -> bool:
    """Whether a flag of this name is true where the target was seen, as `not_lost` is."""
    name = "".join(cells.words_of(name))
    return bool(_HIDDEN.search(name)) == bool(_NEGATED.search(name))


def _telling_words(cell: str) -> tuple[str, ...]:
    # `xHead` may have lost its capital.
    words = cells.words_of(re.sub(r"(?i)^([xy])(?=[a-z]{4})", r"\1 ", cell))
    words = [word for word in words if word not in _FILLERS]
    # `x1` is the x of object 1, as `x_1` is.
    parts = (match.groups() if (match := _NUMBERED_WORD.fullmatch(w)) else [w] for w in words)
    return tuple(word for own in parts for word in own)


def _name(words: tuple[str, ...]) -> str:
    name = "".join(word for word in words if word not in _BOX_WORDS)
    is_of_a_box = not _BOX_WORDS.isdisjoint(words)
    return {"x": "left", "y": "top"}.get(name, name) if is_of_a_box else name
