"""What an agent is given, in words, and the planner that is given as much."""

from dataclasses import dataclass

from agents.representations import Sight


def baseline_for(sight: Sight, append: str | None, preview: int) -> str:
    """The planner that knows the same future targets as this observation shows."""
    shows_future = sight in (Sight.STATE, Sight.SCENE) or append == "state"
    return "lookahead" if shows_future and preview else "constant-velocity"


@dataclass(frozen=True)
class Wording:
    """Fills in the placeholders of an `Entry.given`.

    Attributes:
        has_flights: the env's tasks are known flights, unlike the chase's.
        is_split: there are test tasks.
    """

    has_flights: bool
    is_split: bool
    preview: int

    def fill(self, given: str, sight: Sight, view: int, append: str | None) -> str:
        """`given`, as it holds for an agent with this observation."""
        flight = "knows the test task" if self.is_split else "the whole flight"
        observation = self._observation(sight, view)
        if append is not None:
            observation += ", the stage" if append == "stage" else f", {self._state()}"
        words = {
            "flight": flight if self.has_flights else "every stage's costs",
            "next": self._ahead(1),
            "preview": self._ahead(self.preview),
            "observation": observation,
            "features": {
                Sight.STATE: "the next stage's state observations",
                Sight.SCENE: "the next stage's scenes",
                Sight.REGION: "the next frame's regions",
                Sight.NO_PICTURE: "the next stage's features",
            }[sight],
        }
        for placeholder, text in words.items():
            given = given.replace(f"{{{placeholder}}}", text)
        return given

    def _ahead(self, count: int) -> str:
        if not self.has_flights:
            return "the next stage's costs" if count == 1 else f"the next {count} stages' costs"
        return {0: "no future target", 1: "the next target"}.get(count, f"the next {count} targets")

    def _state(self) -> str:
        return f"the state (with {self._ahead(self.preview)})" if self.has_flights else "the state"

    def _observation(self, sight: Sight, view: int) -> str:
        if sight is Sight.STATE:
            return self._state()
        if sight is Sight.SCENE:
            return f"the scene of this frame{f' and the next {self.preview}' * bool(self.preview)}"
        if sight is Sight.REGION:
            return f"{'one region' if view == 1 else f'{view}×{view} regions'} of this frame only"
        return "features that come from no picture"
