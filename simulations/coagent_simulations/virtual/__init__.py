"""The deterministic simulator: real replicas on a virtual clock, over a simulated store."""
