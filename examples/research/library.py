"""Three made-up sources about a made-up town, which stand where search tools and a model would."""

TOKENS_PER_SEARCH = 100
TOPICS = ["cost", "output", "fish", "jobs", "lifetime", "noise", "tourism"]
SOURCES: dict[str, dict[str, str]] = {
    "forum": {"tourism": "Someone's uncle thinks that visitors will love it."},
    "news": {"cost": "The barrage will cost 90 million.", "jobs": "Hundreds of jobs are promised."},
    "survey": {
        "cost": "The barrage will cost 120 million.",
        "output": "It would power 30,000 homes.",
        "fish": "Two passes would let salmon through.",
        "jobs": "It would employ 45 people.",
        "lifetime": "The wall should last 100 years.",
        "noise": "The turbines cannot be heard from the shore.",
        "tourism": "A footpath on the wall would draw walkers.",
    },
}


def search(source: str, topic: str) -> str | None:
    return SOURCES[source].get(topic)
