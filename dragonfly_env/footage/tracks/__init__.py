"""Track files of every format, each read into the same record."""

from dragonfly_env.footage.tracks.reading import Reading, read_track
from dragonfly_env.footage.tracks.track import Track

__all__ = ["Reading", "Track", "read_track"]
