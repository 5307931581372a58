"""Adapters for agent frameworks. Each needs its own extra, and `coagent` imports none of them."""
