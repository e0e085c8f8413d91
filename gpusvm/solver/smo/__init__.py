"""Batched SMO. Read `ladder.py` for the course of a solve, and `rounds.py` for one round."""

from .ladder import solve

__all__ = ["solve"]
