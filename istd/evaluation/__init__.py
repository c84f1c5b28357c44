"""Scores at native resolution."""
