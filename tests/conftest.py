"""Fixtures that run one test body on both backends."""

import shutil
from functools import cache
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from gpuspectral.backends import get_backend
from gpuspectral.backends.cuda import CudaBackend

settings.register_profile(
    "gpuspectral",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("gpuspectral")


@cache
def has_gpu():
    """Whether CuPy sees a GPU. If our backend then fails on it, the tests fail too."""
    if not find_spec("cupy"):
        return False
    import cupy

    try:
        return cupy.cuda.runtime.getDeviceCount() > 0
    except RuntimeError:
        return False


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="stop unless there is a real GPU")


def pytest_configure(config):
    config.addinivalue_line("markers", "every_kernel: emulate the search kernels too, slowly")
    if config.getoption("--gpu") and not has_gpu():
        raise pytest.UsageError("--gpu was given, but CuPy sees no GPU")


@pytest.fixture
def standin(request, monkeypatch):
    """Install the stand-in for CuPy, GPU or no GPU. Gives its running counts."""
    if not (find_spec("cupy") and shutil.which("g++")):
        pytest.skip('the stand-in for CuPy needs g++ and: pip install ".[emulate]"')
    from tests.rig import device

    device.install(monkeypatch)
    if not request.node.get_closest_marker("every_kernel"):
        for primitive in "search_cells", "pair_distances":
            monkeypatch.setattr(CudaBackend, primitive, device.on_cpu(primitive))
    return device.counts


@pytest.fixture
def cuda(request):
    """The CUDA backend: on the real GPU if there is one, else on the stand-in."""
    if not has_gpu():
        request.getfixturevalue("standin")
    return get_backend("cuda")


@pytest.fixture
def with_faiss(request, monkeypatch):
    """A CUDA backend that offers FAISS: the real one if it sees a GPU, else the stand-in."""
    pytest.importorskip("faiss")
    if not (has_gpu() and get_backend("cuda").searches):
        from tests.rig import faiss_gpu

        request.getfixturevalue("standin")
        faiss_gpu.install(monkeypatch)
    return get_backend("cuda")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """The name of each device in turn."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def backend(device):
    """Each backend in turn, already active."""
    backend = get_backend(device)
    with backend.active():
        yield backend
