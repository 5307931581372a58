"""The dashboard as a person uses it, in Chromium."""

import asyncio
from contextlib import suppress
from decimal import Decimal

from playwright.async_api import expect

import coagent

MARKUP = '<img src=x onerror="document.title=1"></pre><script>alert(1)</script>&amp;#?/..'


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def go(page, view):
    await page.get_by_role("navigation", name="Views").get_by_role("link", name=view).click()


async def interrupt_effect(ws, id):
    began = asyncio.Event()

    async def send():
        began.set()
        await asyncio.Event().wait()

    async def work():
        async with ws.run(id) as run:
            await run.step("draft", lambda: "Dear customer")
            await run.effect("mail", send)

    working = asyncio.create_task(work())
    await began.wait()
    working.cancel()
    await asyncio.wait([working])


async def test_a_task_is_followed_live_then_retried_and_cancelled(ws, dashboard, page):
    await page.goto(dashboard)
    await expect(page.get_by_text("No tasks yet")).to_be_visible()
    await ws.board.add("Fetch", id="fetch", max_attempts=1)
    await ws.board.add("Report", id="report", after=["fetch"])
    async with await ws.board.claim("fetch") as claim:
        await claim.reserve("src/api/")
        await expect(region(page, "claimed")).to_contain_text("worker")
        await go(page, "Leases")
        await expect(page.get_by_role("row").filter(has_text="src/api/")).to_contain_text("worker")
        await claim.fail("HTTP 503")
    await expect(page.get_by_text("No leases")).to_be_visible()

    await go(page, "Board")
    await region(page, "blocked").get_by_text("Report", exact=True).click()
    drawer = page.get_by_role("complementary")
    await expect(drawer).to_contain_text("It waits for 'fetch' (failed).")
    await drawer.get_by_text("Fetch", exact=True).click()
    await expect(region(drawer, "Attempts")).to_contain_text("HTTP 503")
    await button(drawer, "Retry").click()
    await expect(region(page, "ready")).to_contain_text("Fetch")
    await button(drawer, "Cancel task…").click()
    assert (await ws.board.get("fetch")).status == "ready"
    await button(drawer, "Cancel it").click()
    await expect(region(page, "cancelled")).to_contain_text("person cancelled 'fetch'")

    await go(page, "Activity")
    await expect(page.get_by_role("row").nth(1)).to_contain_text("cancelled")
    await page.get_by_role("row").nth(1).get_by_role("link").click()
    await expect(region(drawer, "Attempts")).to_be_visible()
    await ws.board.cancel("report")
    for id in ("report", "fetch"):
        await ws.delete("task", id)
    await expect(drawer).to_contain_text("There is no task 'fetch'")
    await expect(region(drawer, "Attempts")).to_have_count(0)


async def test_an_answer_being_typed_survives_updates_and_other_views(ws, dashboard, page, ask, disagree):
    await ask("first", "Close the ticket?")
    await ask("refund", "How much?")
    await page.goto(f"{dashboard}#view=attention")
    entry = page.get_by_role("article").filter(has_text="How much?").get_by_label("Another answer")
    await entry.fill("[9007199254740993]")
    await entry.press("ArrowLeft")
    await ws.runs.answer("first", "approve", True)
    await disagree("ticket", "tone", "warm", "curt")
    await expect(region(page, "Conflicts")).to_be_visible()
    await expect(page.get_by_text("Close the ticket?")).to_have_count(0)
    await page.keyboard.type(",2")

    await go(page, "Runs")
    await expect(region(page, "Steps")).to_be_visible()
    await go(page, "Needs you")
    await expect(region(page, "Questions")).to_be_visible()
    await entry.press("Enter")
    await expect(region(page, "Questions")).to_have_count(0)
    (step,) = (await ws.runs.get("refund")).steps
    assert (step.result, step.author) == ([9007199254740993, 2], "person")


async def test_no_is_false_and_a_refused_answer_stays_in_its_field(ws, dashboard, page, ask):
    await ask("refund", "Refund $40?")
    await page.goto(f"{dashboard}#task=refund")
    await page.get_by_label("Another answer").fill("{oops")
    await page.get_by_label("Send as").select_option("json")
    await button(page, "Answer").click()
    await expect(page.get_by_text("Correct it, or send it as text")).to_be_visible()
    await expect(page.get_by_label("Another answer")).to_have_value("{oops")
    await button(page, "No").click()
    await expect(page.get_by_text("Answered false")).to_be_visible()
    assert (await ws.runs.get("refund")).steps[0].result is False


async def test_settling_a_conflict_replaces_only_what_the_page_showed(ws, dashboard, page, disagree):
    await disagree("ticket", "refund", Decimal("40.10"), "40.10")
    await page.goto(f"{dashboard}#view=cases")
    sides = page.locator(".side")
    await expect(sides.locator(".value")).to_have_text(["40.10Decimal", "40.10str"])
    left, right = [await side.bounding_box() for side in await sides.all()]
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]

    async def write_meanwhile(route):
        await disagree("ticket", "refund", 55)
        await route.continue_()

    await page.route("**/act", write_meanwhile, times=1)
    await button(sides.first, "Keep this").click()
    await expect(page.get_by_text("another value that you had not seen")).to_be_visible()
    assert {fact.value for fact in (await ws.case("ticket")).values("refund")} == {Decimal("40.10"), 55}

    await expect(sides.filter(has_text="55int")).to_be_visible()
    await page.get_by_label("Another value").fill("45")
    await button(page, "Replace these").click()
    await expect(region(page, "Facts")).to_contain_text("45int")
    assert (await ws.case("ticket")).get("refund") == 45


async def test_unknown_outcomes_are_settled_either_way(ws, dashboard, page):
    await interrupt_effect(ws, "sent")
    await interrupt_effect(ws, "unsent")
    await page.goto(f"{dashboard}#view=attention")
    sent, unsent = (
        page.get_by_role("article").filter(has=page.get_by_role("link", name=id, exact=True))
        for id in ("sent", "unsent")
    )
    await sent.get_by_label("Its result").fill("message-7")
    await button(sent, "It happened").click()
    await button(unsent, "It did not happen: try again").click()
    await expect(page.get_by_text("Nothing waits for a person")).to_be_visible()
    for id, expected in [("sent", "message-7"), ("unsent", "again")]:
        async with ws.run(id) as run:
            assert await run.effect("mail", lambda: "again") == expected


async def test_agents_text_stays_text_in_every_view(ws, dashboard, page, ask, disagree):
    await ask(MARKUP, MARKUP)
    await disagree(MARKUP, MARKUP, MARKUP, {"tag": "script", "children": [MARKUP]})
    await ws.board.add(MARKUP, id="__proto__", payload=MARKUP, after=[MARKUP])
    async with ws.lease(MARKUP):
        await page.goto(f"{dashboard}#task=__proto__")
        await region(page, "Comes after").get_by_role("link").click()
        await expect(page.get_by_role("complementary").locator(".id")).to_have_text(MARKUP)
        for view in ["Needs you", "Graph", "Case files", "Runs", "Leases", "Activity", "Board"]:
            await go(page, view)
            await expect(page.locator("[aria-current=page]")).to_contain_text(view)
            await expect(page.get_by_role("main")).to_contain_text(MARKUP)
            assert await page.locator(".work :is(img, script)").count() == 0


async def test_a_large_board_is_paged_searched_and_drawn_around_one_task(ws, serving, store, page):
    await ws.board.add_many(
        {"title": f"Part {n}", "id": f"t{n}", "after": [f"t{(n - 1) // 3}"] if n else []}
        for n in range(10_000)
    )
    async with serving(store) as url:
        await page.goto(url)
        blocked = region(page, "blocked")
        await expect(blocked.get_by_role("heading")).to_contain_text("9,999")
        await expect(blocked.get_by_role("link")).to_have_count(50)
        await blocked.locator("button.more").click()
        await expect(blocked.get_by_role("link")).to_have_count(150)
        await page.get_by_role("searchbox").fill("part 2718")
        await expect(blocked.get_by_role("link")).to_have_count(1)
        await blocked.get_by_role("link").click()
        await page.get_by_text("Graph around it").click()
        await expect(page.locator(".node")).to_have_count(7 + 1 + 3)  # before it, itself, and after it
        boxes = [await page.get_by_title(f"Part {n}", exact=True).bounding_box() for n in (905, 2718, 8155)]
        assert boxes[0]["x"] < boxes[1]["x"] < boxes[2]["x"]
        corners = await page.locator(".node").evaluate_all("all => all.map(n => n.getBoundingClientRect())")
        for one in corners:
            near = [c for c in corners if c["x"] == one["x"] and abs(c["y"] - one["y"]) < one["height"]]
            assert near == [one]
    await expect(page.get_by_role("status")).to_have_text("Disconnected")


async def test_a_parent_that_comes_after_its_own_subtask_is_drawn(ws, dashboard, page):
    await ws.board.add("Whole", id="whole")
    await ws.board.add("Part", id="part", parent="whole")
    await ws.board.link("whole", after="part")
    await page.goto(f"{dashboard}#view=graph")
    await expect(page.locator(".edge")).to_have_count(2)
    part, whole = [await page.get_by_title(title, exact=True).bounding_box() for title in ("Part", "Whole")]
    assert part["x"] < whole["x"]


async def test_a_click_meant_for_a_question_that_just_went_does_not_answer_the_next(ws, dashboard, page, ask):
    await ask("small", "Refund $4?")
    await ask("large", "Refund $4,000?")
    await page.goto(f"{dashboard}#view=attention")
    await button(page, "Yes").first.hover()
    await page.evaluate("() => { const now = Date.now(); Date.now = () => now; }")
    await ws.runs.answer("small", "approve", True)
    await expect(button(page, "Yes")).to_have_count(1)
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.get_by_text("The page changed as you clicked")).to_be_visible()
    assert [question.run for question in await ws.runs.questions()] == ["large"]

    await page.evaluate("() => { const later = Date.now() + 1000; Date.now = () => later; }")
    await button(page, "Yes").click()
    await expect(page.get_by_text("Answered true")).to_be_visible()


async def test_a_question_shows_why_an_answer_was_put_aside(ws, dashboard, page):
    async def work():
        with suppress(coagent.Suspended):
            async with await ws.board.claim("count") as claim, claim.run() as run:
                await run.ask("number", "How many?", type=int)

    await ws.board.add("Count", id="count")
    await work()
    await ws.runs.answer("count", "number", "three")
    await work()
    await page.goto(f"{dashboard}#view=attention")
    await expect(page.get_by_text("An earlier answer was put aside")).to_contain_text("int")
    await expect(page.get_by_text("For the task: Count")).to_be_visible()
