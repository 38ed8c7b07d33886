"""Fixtures that run one test body on both backends."""

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "gpuspectral",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("gpuspectral")


@pytest.fixture
def cuda():
    pytest.skip("no GPU")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """The name of each device in turn."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def backend(device):
    """Each backend in turn, already active."""
    from gpuspectral.backends import get_backend

    backend = get_backend(device)
    with backend.active():
        yield backend
