"""The typed surface: every op as a free function. `Tensor` binds the same functions as its methods."""
