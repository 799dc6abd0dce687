"""The readers of the track formats. `reading.FORMATS` lists them."""
