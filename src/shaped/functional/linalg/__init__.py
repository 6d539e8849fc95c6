"""The ops of `shaped.linalg`."""
