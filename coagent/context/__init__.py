"""Context assembly: what is still true and what matters, within a token budget. Built on the public API."""

from coagent.context.assembler import Assembler, assembler_for
from coagent.context.assembly import assemble
from coagent.context.compression import compress
from coagent.context.freshness import mind_time
from coagent.context.items import Context, Entry, Item, Passage, Retriever
from coagent.context.request import Request
from coagent.context.selection import select
from coagent.context.semantic import Semantic
from coagent.context.tokens import estimate_tokens

__all__ = [
    "Assembler",
    "Context",
    "Entry",
    "Item",
    "Passage",
    "Request",
    "Retriever",
    "Semantic",
    "assemble",
    "assembler_for",
    "compress",
    "estimate_tokens",
    "mind_time",
    "select",
]
