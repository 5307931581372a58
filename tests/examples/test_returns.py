from functools import partial

import pytest

import coagent
from examples.returns import worker
from examples.returns.front_end import route
from examples.returns.shop import Shop
from examples.returns.worker import handle


def test_a_change_of_mind_frees_the_stock_and_the_refund_is_paid_once_after_a_restart(run_example):
    story = run_example("returns")

    assert story.returncode == 0, story.stderr
    before, after = story.stdout.split("Every process is killed")
    assert "Stock: ['one item held for order-17']" in before
    assert before.rstrip().endswith("Stock: [] Bank: []")
    assert '["Refund $40 for order-17?"]' in after
    assert after.endswith("Stock: [] Parcels: [] Bank: ['$40 for order-17']\n")


def test_a_refund_that_is_declined_stays_declined_and_is_not_paid(tmp_path):
    shop = Shop(tmp_path)
    with coagent.sync.connect() as ws:
        route(ws, "PUT", "/returns/order-23/refund")
        ws.board.work(lambda claim: handle(shop, claim), until_idle=True)
        assert route(ws, "PUT", "/approvals/order-23/no") == {"approved": False}
        assert route(ws, "PUT", "/approvals/order-23/yes") == {"approved": False}
        ws.board.work(lambda claim: handle(shop, claim), until_idle=True)

        assert route(ws, "GET", "/returns/order-23/refund")["result"] == "refund declined"
    assert shop.books("bank") == []


def test_an_unknown_order_adds_no_task():
    with coagent.sync.connect() as ws:
        with pytest.raises(coagent.NotFound):
            route(ws, "PUT", "/returns/order-99/refund")

        assert ws.board.list() == []


def test_a_refund_that_is_being_paid_cannot_be_withdrawn_or_followed_by_a_replacement(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "NEXT_PICKUP", 0.01)

    class Interrupted(Shop):
        def pay(self, *arguments):
            with pytest.raises(coagent.InvalidState, match="too late"):
                route(ws, "DELETE", "/returns/order-23/refund")
            super().pay(*arguments)

    shop = Interrupted(tmp_path)
    with coagent.sync.connect() as ws:
        route(ws, "PUT", "/returns/order-23/refund")
        ws.board.work(partial(handle, shop), until_idle=True)
        route(ws, "PUT", "/approvals/order-23/yes")
        route(ws, "PUT", "/returns/order-23/replacement")
        ws.board.work(partial(handle, shop), until_idle=True)

        assert [task.result for task in ws.board.list()] == ["refunded $45", "not shipped"]
    assert [shop.books(system) for system in ("bank", "parcels", "stock")] == [["$45 for order-23"], [], []]
