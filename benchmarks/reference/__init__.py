"""The reference results of the standard suite."""
