import pytest

from layerwise.base.seeds import seeded


@pytest.fixture(autouse=True)
def same_weights_each_time():
    with seeded("test"):
        yield
