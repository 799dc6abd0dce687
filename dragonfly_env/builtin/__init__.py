"""The built-in tasks: a drawn dragonfly over a drawn riverbank, each made from a seed."""
