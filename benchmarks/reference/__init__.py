"""The reference results of the standard suites."""
