"""Reverse-mode differentiation over the recorded graph."""
