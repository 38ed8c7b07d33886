"""Opening a CUDA device: each way that it can fail says what is missing."""

import os
import sys

import pytest

from gpuspectral.backends import get_backend
from gpuspectral.backends.cuda import device as opening
from gpuspectral.errors import DeviceError


@pytest.fixture
def cupy(standin):
    """The stand-in, not yet opened."""
    caches = opening._starter, opening._open
    for cache in caches:
        cache.cache_clear()
    yield sys.modules["cupy"]
    for cache in caches:
        cache.cache_clear()


def failing(message, status=None):
    def fail(*args, **kwargs):
        error = RuntimeError(message)
        error.status = status
        raise error

    return fail


def check_refused(match):
    with pytest.raises(DeviceError, match=match):
        get_backend("cuda")
    assert get_backend("auto").name == "cpu"


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    check_refused(r"CuPy cannot be imported.*pip install.*cuda12")


def test_without_a_driver(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", failing("InsufficientDriver", 35))
    check_refused("no NVIDIA driver.*InsufficientDriver")


def test_without_a_compiler(cupy, monkeypatch):
    monkeypatch.setattr(cupy, "RawModule", failing("libnvrtc.so: not found\nmore"))
    check_refused(r"failed to compile or run.*libnvrtc.so: not found\).*pip install")


def test_with_a_kernel_that_does_nothing(cupy, monkeypatch):
    monkeypatch.setattr(cupy.RawModule, "get_function", lambda *_: lambda *_: None)
    check_refused("the result is wrong")


def test_auto_takes_the_gpu_and_a_missing_one_is_named(cuda):
    assert get_backend("auto").name == "cuda:0"
    with pytest.raises(DeviceError, match="no device cuda:99"):
        get_backend("cuda:99")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["cuda", "auto"])
def test_a_forked_child_is_told_to_spawn(cuda, name):
    if (child := os.fork()) == 0:
        told = False
        try:
            get_backend(name)
        except DeviceError as error:
            told = "spawn" in str(error)
        finally:
            os._exit(0 if told else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_fork_after_another_library_started_cuda(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", failing("initialization error", 3))
    with pytest.raises(DeviceError, match="spawn"):
        get_backend("cuda")


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("cudaErrorMemoryAllocation: out of memory", MemoryError),
        ("CUBLAS_STATUS_ALLOC_FAILED", MemoryError),
        ("cudaErrorIllegalAddress", RuntimeError),
    ],
)
def test_running_out_of_memory_is_a_memory_error(cuda, message, kind):
    with pytest.raises(kind, match=message), cuda.active():
        raise RuntimeError(message)


def test_the_launcher_refuses_an_output_that_it_would_have_to_copy(cuda):
    xp = cuda.xp
    for output in xp.zeros(4), xp.zeros(8, "float32")[::2], xp.zeros(4, "float32").get():
        with pytest.raises(TypeError, match="noise: values must be"):
            cuda.launch("noise", 4, 0, 4, output)
