"""Videos, track files and the built-in scenes, each on its way to a `Task`."""
