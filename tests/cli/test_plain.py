import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from coagent.plain import dumps


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (b"\xff", {"base64": "/w=="}),
        ({2, 1, "a"}, ["a", 1, 2]),
        ({1: "number", "1": "text"}, [[1, "number"], ["1", "text"]]),
        ((float("nan"), float("-inf")), ["nan", "-inf"]),
        (datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02T00:00:00+00:00"),
        (timedelta(minutes=1), 60),
        (Decimal("19.90"), "19.90"),
        pytest.param(16**5000, "0x1" + "0" * 5000, id="huge"),
        ("\ud800", "\ud800"),
    ],
)
def test_every_value_becomes_strict_json(value, shown):
    assert json.loads(dumps(value).encode(), parse_constant=pytest.fail) == shown
