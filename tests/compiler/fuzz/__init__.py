"""Random programs, run compiled, eagerly and in PyTorch: `python -m tests.compiler.fuzz --help`."""
