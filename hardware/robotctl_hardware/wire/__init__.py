"""Robots over ZeroMQ. docs/protocol.md describes the messages."""
