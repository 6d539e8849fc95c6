"""Runs compiled graphs on the GPU."""
