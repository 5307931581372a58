"""These download models, so only `make test-semantic` runs them."""

import base64
import hashlib
import json
from pathlib import Path

import pytest

from benchmarks.recall import recall
from coagent.context import Semantic, estimate_tokens
from tests.context.chat import small_talk, user

pytestmark = [pytest.mark.semantic, pytest.mark.timeout(600)]


@pytest.mark.parametrize("models", [{}, {"reranker": None}])
async def test_a_turn_that_shares_no_word_with_the_query_is_found(ws, thread, models):
    await thread.append(*small_talk(30))
    await ws.context("pets", sources=[thread], select=Semantic(**models))
    await thread.append(user("We adopted a beagle puppy"), *small_talk(100, 30))
    options = {"query": "Does she own a dog?", "sources": [thread], "budget": 200}
    assert "beagle" not in (await ws.context(**options)).text
    assert "beagle" in (await ws.context(**options, select=Semantic(**models))).text


async def test_a_fact_is_found_by_meaning_and_only_as_it_is_now(ws):
    case = await ws.case("user")
    for n in range(40):
        case.set(f"setting_{n}", n)
    for food in ("peanuts", "shellfish"):
        case.set("allergy", food)
        ctx = await ws.context("What food is unsafe?", sources=[case], budget=100, select=Semantic())
    assert "allergy: shellfish" in ctx.text
    assert "peanuts" not in ctx.text


async def test_nearly_all_evidence_of_a_long_conversation_is_recalled(locomo):
    shares = (await recall(locomo[0], [2000], select=Semantic()))[2000]
    assert sum(ours for _, ours in shares) / len(shares) >= 0.9


@pytest.mark.parametrize(
    "text",
    [
        "The customer asked for a refund, because the parcel was damaged on its way.",
        "客户要求退款因为包裹在运输途中损坏了。我们已经核实了发票。",
        "Клиент попросил вернуть деньги 😀",
        "Asiakas pyysi hyvitystä, koska paketti oli vaurioitunut kuljetuksen aikana.",
        "Klient poprosil o zwrot pieniedzy poniewaz przesylka zostala uszkodzona",
        Path(__file__).read_text(encoding="utf-8"),
        json.dumps([{"id": n**7, "price": n / 7} for n in range(20)], indent=4),
        hashlib.sha512().hexdigest(),
        base64.b64encode(hashlib.shake_256().digest(600)).decode(),
    ],
    ids=["English", "Chinese", "Russian", "Finnish", "Polish", "Python", "JSON", "hex", "base64"],
)
def test_the_default_count_is_at_least_that_of_a_wasteful_real_tokenizer(text):
    from transformers import AutoTokenizer

    assert estimate_tokens(text) >= len(AutoTokenizer.from_pretrained("openai-community/gpt2").encode(text))
