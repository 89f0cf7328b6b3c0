"""Readers and writers. Nothing is unpickled, and nothing is written in place. Private."""
