"""`jit`: the compiled forms of a function, their guards, and binding them to cells."""
