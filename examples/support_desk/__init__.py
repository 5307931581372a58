"""A support desk: four agent processes share one board and a case file for each ticket."""
