"""Runs NumPy kernels on small arrays as a table of calls to NumPy's own inner loops.

On a few elements, a NumPy call spends most of its time on deciding which loop to run. A table keeps those
decisions, and so gives the same bits several times sooner. Nothing is compiled for it: one fixed function runs all.
"""
