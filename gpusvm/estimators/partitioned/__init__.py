"""Fits that take their rows a part at a time: linear models of large data, and all that have `max_vectors`.

`partitions.py` says where the rows are, `chunks.py` is the work done there, and `fitting.py` drives it.
"""
