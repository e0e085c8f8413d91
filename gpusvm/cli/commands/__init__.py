"""One file for each command of `gpusvm`: parse, call, print."""
