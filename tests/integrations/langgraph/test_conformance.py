from langgraph.checkpoint.conformance import checkpointer_test, validate

import coagent
from coagent.integrations.langgraph import CoagentSaver


async def test_the_saver_passes_all_of_langgraphs_own_suite(shared_url, workspace):
    @checkpointer_test(name="coagent")
    async def saver():
        async with coagent.connect(shared_url, workspace) as ws:
            yield CoagentSaver(ws)

    results = (await validate(saver)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81
