"""A log in a list, and hosts whose delivery each test controls."""

import random

from coagent import documents
from coagent.documents import Case, Document


class Network:
    def __init__(self):
        self.log = []
        self.wall = 1_800_000_000.0
        self.time = 0.0
        self.joined = 0

    def join(self, agent, initial=None):
        self.joined += 1
        return Peer(self, agent, initial)


class Peer:
    def __init__(self, network, agent, initial):
        self.network, self.agent = network, agent
        self.random = random.Random(network.joined)
        self.unsent, self.position, self.refusal = [], 0, None
        self.document = Document("case/ticket", self, label="ticket", initial=initial)
        self.case = self.handle()

    def handle(self):
        return Case(self.document)

    def wall_time(self):
        return self.network.wall

    def log_time(self):
        return self.network.time

    def reserve(self, size):
        if self.refusal:
            raise self.refusal

    def send_update(self, document, update, expires):
        self.unsent.append(update)

    def push(self):
        self.network.log += self.unsent
        self.unsent = []

    def pull(self, count=None):
        updates = self.network.log[self.position :][:count]
        self.position += len(updates)
        self.document.receive(updates)


def sync(*peers):
    for peer in peers:
        peer.push()
    for peer in peers:
        peer.pull()


def merge(updates):
    """At a time when no fact has expired."""
    return documents.merge(updates, 0, 1).update
