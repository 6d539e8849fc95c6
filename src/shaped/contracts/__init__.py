"""`typechecked`: the annotations that mypy checks, checked on each call."""
