"""Trace, fuse and schedule, plan buffers, lower to a target, run."""
