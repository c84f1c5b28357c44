"""Frames, data sets and shards on disk."""
