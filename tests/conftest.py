import importlib.util
import os
import secrets
import tempfile

import pytest
from aot_helpers import need
from hypothesis import HealthCheck, settings

import thalweg
from thalweg._core.cache import BoundedCache
from thalweg._devices import catalog, machine
from thalweg._runtime import large_ops, placement

# Tests share a cache of their own, and never see the user's Keras settings.
_scratch = tempfile.TemporaryDirectory(prefix="thalweg-tests-")
os.environ.setdefault("THALWEG_CACHE", os.path.join(_scratch.name, "cache"))
os.environ["KERAS_HOME"] = os.path.join(_scratch.name, "keras")
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
# Even on a machine with a GPU, a test sees only the CPU and the devices that it plugs in.
os.environ.setdefault("THALWEG_PLUGINS", "")
thalweg.install()
# `make test-torch` runs these, in an environment of their own.
collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_torch_*.py"]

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
def plug(monkeypatch):
    """A function that gives the test a machine of its own, with these devices as its GPUs."""
    from thalweg_sample import Sample

    def plug_in(*devices):
        entries = [catalog.Entry("sample", Sample(), list(devices))]
        monkeypatch.setattr(catalog, "entries", lambda: entries)
        monkeypatch.setattr(machine, "_physical", [])
        monkeypatch.setattr(machine, "_logical", {})
        monkeypatch.setattr(large_ops, "_executors", BoundedCache(256))
        monkeypatch.setattr(placement, "is_soft", True)
        monkeypatch.setattr("thalweg._api.devices._configurations", {})
        return devices[0]

    return plug_in


@pytest.fixture(scope="session")
def c_compilers():
    need("g++")


@pytest.fixture
def compiled():
    with thalweg.options(compile="always"):
        yield
