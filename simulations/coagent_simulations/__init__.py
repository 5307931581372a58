"""Crash-test agents: in a deterministic simulator, and as real processes."""

from coagent_simulations.own_agents import Report, SimulationFailed, note, simulate

__all__ = ["Report", "SimulationFailed", "note", "simulate"]
