"""A function as a value: its graph, how it is traced, and the one interpreter that runs or rewrites it."""
