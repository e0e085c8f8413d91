"""Choosing a model's settings from its data. `automatic.py` has the course of `gpusvm auto`."""
