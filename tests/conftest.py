import os
from functools import partial

import pytest
from hypothesis import settings

# The same examples on every run, and no deadline for a busy machine to miss.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Each of pytest's workers has one core. This must come before NumPy and torch are imported.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def build_on_grid():
    """As `build`, but with the grid that it keeps for the least eps and for rough data."""
    import fbno_operator

    return partial(fbno_operator.build, grid=True)
