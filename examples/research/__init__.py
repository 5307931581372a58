"""A planner fans research out under one token budget, and hands the findings to a writer."""
