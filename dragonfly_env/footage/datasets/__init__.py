"""The parts of `load_tasks`: finding a folder's clips, and cutting each into episodes."""
