import pytest


def values(cli):
    return [fact["value"] for fact in cli.json("case get ticket refund")["values"]]


def test_a_blind_write_leaves_a_conflict_and_says_so(cli):
    assert cli.json("case set ticket refund 40")["conflict"] is False
    assert "Conflict" in cli("case set ticket refund 60")
    assert values(cli) == [40, 60]
    assert cli.json("case show ticket")["conflicts"] == ["refund"]
    cli("case resolve ticket refund 50")
    assert values(cli) == [50]
    assert [fact["value"] for fact in cli.json("case history ticket refund")] == [40, 60, 50]


def test_a_write_replaces_only_what_it_names(cli):
    cli("case set ticket refund 40")
    [read] = cli.json("case get ticket refund")["values"]
    late = cli.json("case set ticket refund 60")["id"]
    assert cli.json("case set ticket refund 45 --replaces", read["id"])["conflict"] is True
    assert values(cli) == [60, 45]
    cli("case unset ticket refund --replaces", late)
    assert values(cli) == [45]


def test_a_mistyped_id_writes_nothing(cli):
    cli("case set ticket refund 40")
    assert "'nope'" in cli.error("case set ticket refund 45 --replaces nope")
    assert values(cli) == [40]


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (["-5"], -5),
        (["2.5"], 2.5),
        (["true"], True),
        (['{"a": [1]}'], {"a": [1]}),
        (['"40"'], "40"),
        (["40", "--text"], "40"),
        *(([text], text) for text in ("007", "1.10", "12e3", "1e999", "NaN", "[bug] it broke", "")),
    ],
)
def test_a_value_is_json_if_nothing_is_lost_and_else_text(cli, ws, typed, stored):
    cli("case set ticket refund", *typed)
    found = ws.case("ticket").get("refund")
    assert (found, type(found)) == (stored, type(stored))


def test_show_has_every_part_of_a_case(cli, ws):
    case = ws.case("ticket")
    case.add("tags", "vip")
    case.increment("calls", 2)
    case.text("summary").append("Wants a refund")
    ws.flush()
    for _ in range(2):
        cli("case note ticket 'Called twice' --key call")
    shown = cli("case show ticket")
    assert all(shown.count(part) == 1 for part in ("vip", "calls  2", "Wants a refund", "Called twice"))
    assert cli.json("case list") == ["ticket"]
    assert "no case 'tikcet'" in cli.error("case show tikcet")
