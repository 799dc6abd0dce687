"""Videos, folders of images, TIFF stacks and NumPy arrays, as `Footage`."""

from dragonfly_env.video.clip import Clip, open_video

__all__ = ["Clip", "open_video"]
