from functools import partial

import pytest

from coagent_transports import open_transport
from coagent_transports.conformance import TransportConformance


class TestEachTransport(TransportConformance):
    @pytest.fixture
    def store(self, url):
        return partial(open_transport, url)
