"""Whole programs built on coagent. Run one from the top of the checkout: `python -m examples.NAME`."""
