"""Dim algebra and shape rules, over ints at run time and over symbols in mypy."""
