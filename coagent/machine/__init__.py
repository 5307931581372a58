"""The rules of a workspace: a pure fold of the log, with no await, clock, randomness or I/O.

Start at `fold.apply`. Every replica must fold alike, so a change to an outcome is a change of format.
"""
