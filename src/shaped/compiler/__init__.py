"""Turns a traced function into native code: trace, lower to loop nests, run the passes, build for a device."""
