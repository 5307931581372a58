"""`ws.context` on a long thread of generated text, so that it needs no data set."""

from itertools import accumulate, count
from random import Random

from benchmarks.processes import alone, meet
from benchmarks.recall import AFTER_APPEND, WARM, share_held, time_context
from benchmarks.rows import AtMost, Row, Sample, Trial, check

COMMONEST = "the I and to a you it of that is in for my so with was have on what me"
WORDS = [*COMMONEST.split(), *(f"word{rank}" for rank in range(5_000))]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


async def ask(trial: Trial) -> Sample:
    random, length = Random(0), trial.count(10_000)

    def sentence(words: int) -> str:
        return " ".join(random.choices(WORDS, cum_weights=ZIPF, k=words))

    stream = ({"role": "user", "content": f"{sentence(25)} ticket{number}"} for number in count())
    messages = [next(stream) for _ in range(length)]
    asked = [message["content"] for message in random.choices(messages, k=trial.count(100))]
    questions = [" ".join(content.split()[-10:]) for content in asked]
    await meet()
    async with trial.connect() as ws:
        figures, texts = await time_context(ws, messages, stream, questions)
    for content, text in zip(asked * 2, texts, strict=True):
        check(share_held([content], text) == 1, "each context holds the message that was asked about")
    return figures


def measure(trial: Trial) -> Sample:
    return alone(ask, trial)


GOALS = (AtMost(20, f"ms, {WARM}"), AtMost(20, f"ms, {AFTER_APPEND}"))
ROWS = [Row("context", "`ws.context` on a thread of 10,000 messages", measure, goals=GOALS)]
