"""How much of the evidence for a question `ws.context` holds, and how long a call takes.

    python benchmarks/recall.py LOCOMO.json [--semantic] [--budgets 2000] [--conversations conv-26 ...]
    python benchmarks/recall.py LOCOMO.json --latency

LOCOMO.json is `data/locomo10.json` of snap-research/LoCoMo, or a part of it.
"""

import argparse
import asyncio
import json
import re
import time
from itertools import count, cycle, islice, takewhile
from pathlib import Path
from statistics import fmean, median, quantiles

import coagent
import coagent.context

WARM, AFTER_APPEND = "warm", "after one new message"


def count_tokens(text):
    return -(-len(text) // 4)


def read_turns(conversation):
    """Chat messages by turn id, in order."""
    turns = {}
    for session in takewhile(conversation.__contains__, (f"session_{n}" for n in count(1))):
        for turn in conversation[session]:
            photo = f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
            role = "user" if turn["speaker"] == conversation["speaker_a"] else "assistant"
            turns[turn["dia_id"]] = {"role": role, "content": f"{turn['speaker']}: {turn['text']}{photo}"}
    return turns


def read_questions(sample, turns):
    """Each question of categories 1 to 4 that has evidence, with the texts of its evidence."""
    for question in sample["qa"]:
        ids = dict.fromkeys(re.findall(r"D\d+:\d+", " ".join(question["evidence"])))
        evidence = [turns[id]["content"] for id in ids if id in turns]
        if question["category"] <= 4 and evidence:
            yield question["question"], evidence


def latest_turns(turns, budget):
    kept = []
    for message in reversed(turns.values()):
        if (budget := budget - count_tokens(message["content"])) < 0:
            break
        kept.append(message["content"])
    return "\n".join(kept)


def share_held(evidence, text):
    """A turn counts only if all of it is there. The layout indents its later lines."""
    text = " ".join(text.split())
    return fmean(" ".join(turn.split()) in text for turn in evidence)


async def recall(sample, budgets, **options):
    """For each budget, a pair for each question: the share that the latest turns hold, and the context."""
    turns = read_turns(sample["conversation"])
    shares = {budget: [] for budget in budgets}
    async with coagent.connect("memory://recall", workspace=sample["sample_id"], agent="reader") as ws:
        thread = await ws.thread("chat")
        await thread.clear()
        await thread.append(*turns.values())
        for question, evidence in read_questions(sample, turns):
            for budget in budgets:
                ctx = await ws.context(
                    question, sources=[thread], budget=budget, count_tokens=count_tokens, **options
                )
                assert count_tokens(ctx.text) <= budget
                texts = latest_turns(turns, budget), ctx.text
                shares[budget].append([share_held(evidence, text) for text in texts])
    return shares


def print_row(name, results):
    cells = []
    for budget in results[0]:
        pairs = [pair for result in results for pair in result[budget]]
        latest, ours = map(fmean, zip(*pairs, strict=True))
        cells.append(f"{budget}: {ours:.1%} (latest turns {latest:.1%})")
    print(f"{name:8} {len(pairs):4} questions  ", "  ".join(cells), flush=True)


async def report_recall(samples, budgets, **options):
    results = []
    for sample in samples:
        results.append(await recall(sample, budgets, **options))
        print_row(sample["sample_id"], results[-1:])
    print_row("all", results)


async def time_context(ws, messages, later, questions):
    """Figures by label, and the texts: of each question as it is, then of each after one of `later`."""
    thread = await ws.thread("chat")
    await thread.clear()
    await thread.append(*messages)

    async def timed(question):
        start = time.perf_counter()
        ctx = await ws.context(question, sources=[thread], budget=2000)
        return 1000 * (time.perf_counter() - start), ctx.text

    first, _ = await timed(questions[0])
    figures, texts = {}, []
    for name in (WARM, AFTER_APPEND):
        times = []
        for question in questions:
            if name == AFTER_APPEND:
                await thread.append(next(later))
            ms, text = await timed(question)
            times.append(ms)
            texts.append(text)
        figures |= {f"ms, {name}": median(times), f"ms, {name}, p95": quantiles(times, n=20)[-1]}
    return figures | {"ms, first call, which indexes": first}, texts


async def report_latency(samples, url, messages=10_000, calls=300):
    conversations = [read_turns(sample["conversation"]) for sample in samples]
    pairs = zip(samples, conversations, strict=True)
    questions = [question for pair in pairs for question, _ in read_questions(*pair)]
    spoken = cycle([message for turns in conversations for message in turns.values()])
    # Numbered, or the repeats would be dropped as duplicates, which is less work.
    stream = (message | {"content": f"{message['content']} #{n}"} for n, message in enumerate(spoken))
    async with coagent.connect(url, workspace="recall-latency", agent="reader") as ws:
        asked = questions[:: max(1, len(questions) // calls)]
        figures, _ = await time_context(ws, islice(stream, messages), stream, asked)
    for label, value in figures.items():
        print(f"{value:.1f} {label}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--budgets", type=int, nargs="+", default=[1000, 2000, 4000])
    parser.add_argument("--conversations", nargs="+", help="sample ids; all by default")
    parser.add_argument("--semantic", action="store_true", help="use the models of the `semantic` extra")
    parser.add_argument("--latency", action="store_true", help="time calls on a thread of 10,000 messages")
    parser.add_argument("--url", default="memory://recall", help="the store for --latency")
    arguments = parser.parse_args()
    samples = json.loads(arguments.data.read_text(encoding="utf-8"))
    if arguments.conversations:
        samples = [sample for sample in samples if sample["sample_id"] in arguments.conversations]
    if arguments.latency:
        asyncio.run(report_latency(samples, arguments.url))
    else:
        options = {"select": coagent.context.Semantic()} if arguments.semantic else {}
        asyncio.run(report_recall(samples, arguments.budgets, **options))


if __name__ == "__main__":
    main()
