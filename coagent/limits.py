"""Every limit on input. docs/limits.md lists them for users."""

MIB = 1024 * 1024

VALUE_BYTES = 64 * MIB
NESTING = 100
NAME_CHARACTERS = 1024
TITLE_CHARACTERS = 10_000
EDIT_BYTES = 16 * MIB  # one change to a case file
WRITE_BYTES = 64 * MIB  # one transaction or add_many, without the values that go to blobs
QUEUE_BYTES = 256 * MIB  # written in this process and not yet in the log
LEASE_NAMES = 10_000
OBJECTS = 2_000_000  # of each kind, in one workspace
SHORTEST_TTL = 0.05
LONGEST_DURATION = 100 * 365 * 86_400
