"""Track files of every format, each read into the same record."""

from dragonfly_env.footage.tracks.reading import read_track

__all__ = ["read_track"]
