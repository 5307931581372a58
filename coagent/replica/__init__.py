"""A process's copy of a workspace: it follows the log, sends commands, renews leases and compacts."""
