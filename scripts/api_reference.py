"""Writes docs/api.md from the signatures and docstrings of the public names."""

import ast
import inspect
import textwrap
from pathlib import Path

import coagent
from coagent.board.specs import TaskOptions
from coagent.context import Context

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
SECTIONS = {
    "Connecting": "connect repair Workspace Overview Event Repair Tuning",
    "The board": "Board TaskOptions Task Attempt Claim",
    "Case files": "Case Fact Note Text",
    "Records, transactions and leases": "Records Record Transaction Lease LeaseInfo schema",
    "Durable runs": "Run Runs RunInfo StepInfo Question",
    "Threads, artifacts and context": "Thread ThreadInfo Message Summary Artifacts Artifact Context",
}
NAMES = {**vars(coagent), "TaskOptions": TaskOptions, "Context": Context}
INTRODUCTION = """# API reference

Durations are seconds or a `timedelta`. `wait=0` never waits, and `wait=None` waits for ever. `fresh=False`
answers from this process's replica at once. `fence=` takes a lease, a claim, a token, or a list of them.
`type=` says what model, dataclass or enum to read back. [`coagent.sync`](sync.md) has the same names without
`async` and `await`.

`scripts/api_reference.py` writes this page from the code.
"""


def parse(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def spell(node):
    return ast.unparse(node).replace("'", '"')


def is_public(name):
    return not name.startswith("_")


def docstring(node):
    text = ast.get_docstring(node)
    return [textwrap.indent(f'"""{text}"""', "    ")] if text else []


def function(node):
    if any(spell(decorator) == "property" for decorator in node.decorator_list):
        text = ast.get_docstring(node)
        return [f"{node.name}: {spell(node.returns)}" + (f"  # {text}" if text else "")]
    arguments = (
        spell(node.args).removeprefix("self").removeprefix(", /").removeprefix(", ").replace("builtins.", "")
    )
    returns = spell(node.returns).replace("builtins.", "")
    start = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    signature = f"{start} {node.name}({arguments.replace('=', ' = ')}) -> {returns}"
    return ["", *textwrap.wrap(signature, 110, subsequent_indent=" " * 8), *docstring(node)]


def members(kind):
    fields, methods = [], []
    for base in reversed([base for base in kind.__mro__ if base.__module__.startswith("coagent")]):
        source = textwrap.dedent(inspect.getsource(base)).splitlines()
        for node in parse(base).body:
            if isinstance(node, ast.AnnAssign) and is_public(name := node.target.id):
                _, mark, comment = source[node.end_lineno - 1].partition("  # ")
                fields.append(f"{name}: {spell(node.annotation)}{mark}{comment}")
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and is_public(node.name):
                lines = function(node)
                (fields if lines[0] else methods).extend(lines)
    return fields + methods


def describe(name):
    thing = NAMES[name]
    node = parse(thing)
    summary = ast.get_docstring(node) if inspect.isclass(thing) else None
    code = "\n".join(members(thing) if inspect.isclass(thing) else function(node)).strip()
    return "\n\n".join(filter(None, [f"### {name}", summary, f"```py\n{code}\n```"]))


def errors():
    rows = ["| Error | Means | Carries |", "|---|---|---|"]
    for name in coagent.__all__:
        if inspect.isclass(kind := NAMES[name]) and issubclass(kind, BaseException):
            node = parse(kind)
            stored = [
                n for n in ast.walk(node) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)
            ]
            carried = ", ".join(f"`{attribute.attr}`" for attribute in stored)
            rows.append(f"| `{name}` | {ast.get_docstring(node)} | {carried} |")
    return "## Errors\n\n" + "\n".join(rows)


def page():
    parts = [INTRODUCTION.strip()]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *map(describe, names.split())]
    return "\n\n".join([*parts, errors()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
