"""An AutoGen agent. It waits for a writing task, and answers from what the other agent has found."""

import asyncio
import json
import sys
from collections.abc import Sequence
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_core import FunctionCall
from autogen_core.models import (
    CreateResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    ModelInfo,
    RequestUsage,
)
from autogen_ext.models.replay import ReplayChatCompletionClient

import coagent
from coagent.integrations.autogen import CoagentChatContext, tools

ABILITIES = ModelInfo(
    function_calling=True, vision=False, json_output=False, structured_output=False, family="unknown"
)


class Rules(ReplayChatCompletionClient):
    """In place of a real model: the next step follows from the tools' results so far."""

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        results = [m.content[0] for m in messages if isinstance(m, FunctionExecutionResultMessage)]
        match {result.name: json.loads(result.content) for result in results}:
            case {"finish_task": _}:
                return reply("The customer has an answer.")
            case {"claim_task": claim, "read_case": case}:
                refund = case["facts"]["refund"]["values"][0]["value"]
                letter = f"{claim['inputs']['check']} We will refund {refund}."
                return call("finish_task", id=claim["task"]["id"], result=letter)
            case {"claim_task": {"task": dict()}}:
                return call("read_case", case="ticket-7")
        return call("claim_task", wait_seconds=30)


def call(name: str, **arguments: object) -> CreateResult:
    return reply([FunctionCall(id=name, name=name, arguments=json.dumps(arguments))])


def reply(content: str | list[FunctionCall]) -> CreateResult:
    return CreateResult(finish_reason="stop", content=content, usage=RequestUsage(0, 0), cached=False)


async def main(url: str) -> None:
    async with coagent.connect(url, agent="writer (AutoGen)") as ws:
        agent = AssistantAgent(
            "writer",
            Rules([], ABILITIES),
            tools=tools(ws, skills=["writing"]),
            model_context=CoagentChatContext(ws, "writer"),
            max_tool_iterations=10,
        )
        await agent.run(task="Claim a task and do it. The facts are in the case file ticket-7.")


asyncio.run(main(sys.argv[1]))
