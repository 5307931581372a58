"""A dashboard on a workspace, agents on other connections, and a page in real Chromium."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager, suppress

import httpx2
import pytest
from playwright.async_api import async_playwright, expect

import coagent
from coagent.ui import serve

PATIENCE_MS = 60_000


@pytest.fixture
def store(workspace):
    return f"memory://{workspace}"


@pytest.fixture
async def ws(store):
    async with coagent.connect(store, agent="worker") as ws:
        yield ws


@pytest.fixture
def serving():
    @asynccontextmanager
    async def serving(store, **options):
        async with coagent.connect(store, agent="person", **options) as ws:
            url = asyncio.get_running_loop().create_future()
            server = asyncio.create_task(serve(ws, announce=url.set_result))
            try:
                await asyncio.wait([url, server], return_when=asyncio.FIRST_COMPLETED)
                yield url.result()
            finally:
                server.cancel()
                with suppress(asyncio.CancelledError):
                    await server

    return serving


@pytest.fixture
async def dashboard(serving, store):
    async with serving(store) as url:
        yield url


@pytest.fixture
async def client(dashboard):
    async with httpx2.AsyncClient(base_url=dashboard, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def disagree(ws):
    async def disagree(name, field, *values):
        """Each is written by a handle that has read nothing."""
        facts = [(await ws.case(name)).set(field, value) for value in values]
        await ws.flush()
        return facts

    return disagree


@pytest.fixture
def ask(ws):
    async def ask(id, prompt):
        """Returns once the question is open."""
        await ws.board.add("Ask", id=id)
        with suppress(coagent.Suspended):
            async with await ws.board.claim(id) as claim, claim.run() as run:
                await run.ask("approve", prompt)

    return ask


@pytest.fixture(scope="module")
async def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("the browser tests need Chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield browser
        await browser.close()


@pytest.fixture(scope="module")
async def tab(browser):
    tab = await browser.new_page(viewport={"width": 1400, "height": 900})
    tab.set_default_timeout(PATIENCE_MS)
    return tab


@pytest.fixture
async def page(tab):
    """Fails its test on any script error, or on anything that the page's own policy has to block."""
    errors = []

    def on_error(error):
        errors.append(error)

    def on_message(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    tab.on("pageerror", on_error)
    tab.on("console", on_message)
    yield tab
    await tab.goto("about:blank")
    tab.remove_listener("pageerror", on_error)
    tab.remove_listener("console", on_message)
    assert errors == []
