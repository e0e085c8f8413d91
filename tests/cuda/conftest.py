import pytest

from tests.devices import CUDA_BACKENDS, opened


@pytest.fixture(params=CUDA_BACKENDS)
def backend(request):
    yield from opened(request.param)
