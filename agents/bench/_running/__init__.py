"""Making a run's envs, and reading back the runs that a folder holds."""
