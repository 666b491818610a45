import pytest

from tests.brokers import open_broker
from tests.serving import Site


@pytest.fixture
def broker():
    with open_broker() as running:
        yield running


@pytest.fixture
def site(broker, tmp_path):
    return Site(broker, tmp_path)
