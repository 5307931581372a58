"""The library's own simulation: a seed picks the team, what it does, and what is done to it."""

from collections.abc import Sequence
from random import Random

from coagent_simulations import workload
from coagent_simulations.history import Result
from coagent_simulations.virtual import world
from coagent_simulations.virtual.world import Life, Scenario
from coagent_simulations.workload import ACTIONS, Actor, Plan

AGENTS = ("ann", "bob", "cy", "dee")


def run_seed(seed: int, actions: Sequence[str] = tuple(ACTIONS)) -> Result:
    random = Random(f"plan {seed}")
    names = [name for name in actions if random.random() < 0.6] or actions
    plan = Plan(
        agents=AGENTS[: random.randint(2, len(AGENTS))],
        weights={name: random.choice([1, 1, 4]) for name in names},
        pace=random.uniform(0.15, 0.6),
        ttl=random.choice([1, 2, 3]),
        large=random.choice([0, 0.02, 0.2]),
        round=random.choice([5, 60]),
        outbox_within=2,
    )

    def actor(life: Life) -> Actor:
        return Actor(life.ws, life.journal, life.random, plan)

    scenario = Scenario(
        agents=dict.fromkeys(plan.agents, lambda life: workload.work(actor(life), life.is_calm)),
        audit=lambda life: workload.audit(actor(life)),
        storm=random.uniform(25, 50) * plan.pace,
        within=300,
        lease=plan.ttl,
        timeout=random.choice([1, 3, 30]),
        blow_rates=(0.004, 0.05),
    )
    history = world.run(scenario, seed)
    return Result(history, list(workload.check(history, plan)))
