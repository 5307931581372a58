"""Measures coagent beside the libraries that a user would pick instead. See docs/benchmarks.md."""
