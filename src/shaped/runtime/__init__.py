"""Runs compiled code: its threads, its memory, and linking it into this process."""
