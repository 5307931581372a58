import pytest

from tests.documents.network import Network


@pytest.fixture
def network():
    return Network()


@pytest.fixture
def ann(network):
    return network.join("ann")


@pytest.fixture
def bob(network):
    return network.join("bob")
