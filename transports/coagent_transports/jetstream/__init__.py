"""Workspaces on NATS JetStream: one stream for the log, and one for the blobs."""
