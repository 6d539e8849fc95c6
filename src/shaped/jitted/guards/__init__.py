"""Notices when Python state that a trace read has changed, and when a trace did what cannot be repeated.

`watch` follows the trace instruction by instruction, `reading` turns each use of an object into places,
and `log` keeps those that outlive the call. `checks` then compares them before every later call.
"""
