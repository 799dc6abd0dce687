"""What the names in a plain table's header say: which columns hold what, and for which object."""

import re
from dataclasses import dataclass

from dragonfly_env.footage.tracks.cells import (
    LENGTH_UNITS,
    MIDDLES,
    PIXEL_UNITS,
    foreign_unit,
    words_of,
)

Aliases = tuple[list[str], list[str]]
"""The names of an x column, and those of its y column."""


def _axes(*patterns: str) -> Aliases:
    return [p.replace("_", "x") for p in patterns], [p.replace("_", "y") for p in patterns]


_POINT = _axes("_", "_px", "_pixel", "_pixels", "_pos", "pos_", "position_", "_position", "_coord")
_CENTER = _axes("c_", "_c", *(name for word in MIDDLES for name in (f"{word}_", f"_{word}")))
_NEAR_CORNER = (
    ["left", "bbleft", "xleft", "xmin", "minx", "x1", "xtl", "xtopleft", "topleftx", "bboxx", "bx"],
    ["top", "bbtop", "ytop", "ymin", "miny", "y1", "ytl", "ytopleft", "toplefty", "bboxy", "by"],
)
_FAR_CORNER = (
    ["right", "xright", "xmax", "maxx", "x2", "xbr", "xbottomright", "bottomrightx"],
    ["bottom", "ybottom", "ymax", "maxy", "y2", "ybr", "ybottomright", "bottomrighty"],
)
_SIZE = (
    ["w", "width", "bbwidth", "bboxw", "bboxwidth", "boxw", "boxwidth", "wpx", "widthpx"],
    ["h", "height", "bbheight", "bboxh", "bboxheight", "boxh", "boxheight", "hpx", "heightpx"],
)
_CONFIDENCES = ("conf", "confidence", "score", "likelihood", "prob", "probability")

_BOX_WORDS = frozenset({"bb", "bbox", "bounding", "box", "rect", "roi"})
_FILLERS = {
    "pos",
    "position",
    "coord",
    "coordinate",
    "loc",
    "location",
    *PIXEL_UNITS,
    *LENGTH_UNITS,
}

_NUMBERED = "(idx?|index|n[or]?|num|number)"
_FRAME = re.compile(rf"frames?{_NUMBERED}?|slice")
_FRAME_AT_A_PINCH = re.compile(
    rf"(video|source|original)frame{_NUMBERED}?|framecount(er)?|(image|img){_NUMBERED}|timepoint"
)
_OWNER = re.compile(
    r"(track(er|let)?|trajectory|obj(ect)?|target|particle|individual|animal|subject|person"
    rf"|instance|bodypart|keypoint){_NUMBERED}?|id"
)
_LABEL = re.compile(r"(name|label|class|category)(id|name)?")
_CLOCK = re.compile(
    r"(t|(frame)?time(stamp)?)(s|secs?|seconds|ms)?|seconds|idx|index"
    r"|(file|image|img)(file)?(name|path)?|path"
)


@dataclass(frozen=True)
class Position:
    """The columns of one object. A box has a `size` or a `far_corner` too.

    Attributes:
        is_center: whether `point` is a box's center, and not its top left corner.
    """

    point: list[int]
    size: list[int]
    far_corner: list[int]
    is_center: bool
    confidence: list[int]


class Headings:
    """A header's cells, by their meaning.

    Attributes:
        names: each cell without its case, punctuation, unit, or words such as "position".
    """

    def __init__(self, cells: list[str]) -> None:
        words = [_telling_words(cell) for cell in cells]
        in_pixels = {own for own, cell in zip(words, cells, strict=True) if not foreign_unit(cell)}
        # Where a column is there in pixels and in another unit, only the pixels count.
        self._words = [
            () if own in in_pixels and foreign_unit(cell) else own
            for own, cell in zip(words, cells, strict=True)
        ]
        self.names = [_name(own) for own in self._words]

    def positions(self) -> dict[str, Position]:
        """One object with no name, or else those like `head_x, head_y`."""
        position = self._unnamed()
        return {"": position} if position else self._named()

    @property
    def frames(self) -> list[int]:
        """The columns that number the frames."""
        likely = self._matching(_FRAME_AT_A_PINCH) or [0] * (self.names[0] == "f")
        return self._matching(_FRAME) or likely

    @property
    def clocks(self) -> list[int]:
        """The columns that only put the rows in order, such as a time or an image's name."""
        # A data frame's index is saved with no name.
        return [0] * (self.names[0] in ("", "unnamed0")) + self._matching(_CLOCK)

    @property
    def labels(self) -> list[int]:
        """The columns that may tell objects apart, or may be mere remarks."""
        return self._matching(_LABEL)

    @property
    def owners(self) -> list[int]:
        """The columns that say whose each row is."""
        ids = {i for i, own in enumerate(self._words) if own[-1:] == ("id",)}
        others = {*self._matching(_FRAME), *self._matching(_FRAME_AT_A_PINCH), *self.labels}
        return self._matching(_OWNER) or sorted(ids - others)

    def _unnamed(self) -> Position | None:
        size = [i for aliases in _SIZE for i, name in enumerate(self.names) if name in aliases]
        near, far = self._find(_NEAR_CORNER), self._find(_FAR_CORNER)
        confidence = self._shared_confidence()
        if center := self._find(_CENTER):
            return Position(center, size, [], True, confidence)
        # Beside two corners, a width may be the image's. Beside one, x and y may be a centroid.
        if near and far and "x3" not in self.names:
            return Position(near, [], far, False, confidence)
        point = (size and near) or self._find(_POINT)
        return Position(point, size, [], False, confidence) if point else None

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
                is_center = not set(own).isdisjoint(MIDDLES)
                confidence = beside(own, *_CONFIDENCES) or self._shared_confidence()
                name = "_".join(word for word in own if word != "x")
                positions[name] = Position([place, *y], size, [], is_center, confidence)
        return positions

    def _shared_confidence(self) -> list[int]:
        return [place for place, name in enumerate(self.names) if name in _CONFIDENCES][:1]

    def _find(self, aliases: Aliases) -> list[int]:
        for x, y in zip(*aliases, strict=True):
            if x in self.names and y in self.names:
                return [self.names.index(x), self.names.index(y)]
        return []

    def _matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [place for place, name in enumerate(self.names) if pattern.fullmatch(name)]


def _telling_words(cell: str) -> tuple[str, ...]:
    return tuple(word for word in words_of(cell) if word not in _FILLERS)


def _name(words: tuple[str, ...]) -> str:
    name = "".join(word for word in words if word not in _BOX_WORDS)
    is_of_a_box = not _BOX_WORDS.isdisjoint(words)
    return {"x": "left", "y": "top"}.get(name, name) if is_of_a_box else name
