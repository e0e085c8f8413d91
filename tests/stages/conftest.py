import pytest

from tests.devices import CUDA_BACKENDS, opened


@pytest.fixture(params=["cpu", *CUDA_BACKENDS])
def backend(request):
    yield from opened(request.param)
