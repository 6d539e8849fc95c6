"""Runs artifacts on the processor."""
