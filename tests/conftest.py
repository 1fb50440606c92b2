import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import thalweg

# Tests share a cache of their own, and never see the user's Keras settings.
_scratch = tempfile.TemporaryDirectory(prefix="thalweg-tests-")
os.environ.setdefault("THALWEG_CACHE", os.path.join(_scratch.name, "cache"))
os.environ["KERAS_HOME"] = os.path.join(_scratch.name, "keras")
os.environ["KERAS_BACKEND"] = "tensorflow"
thalweg.install()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

TIERS = {
    "interpreted": {"compile": "never"},
    "reference": {"compile": "always", "device": "reference"},
    "cpu": {"compile": "always", "device": "cpu"},
}


@pytest.fixture(params=TIERS)
def tier(request):
    """Runs a test once for each way that a graph can run."""
    with thalweg.options(**TIERS[request.param]):
        yield request.param


@pytest.fixture
def compiled():
    with thalweg.options(compile="always"):
        yield
