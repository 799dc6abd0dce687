import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real clips and track files, which aren't part of the project."""
    folder = os.environ.get("DRAGONFLY_DATA")
    if not folder:
        pytest.skip("set DRAGONFLY_DATA to a folder with clips/ and tracks/ (docs/development.md)")
    return Path(folder).resolve()
