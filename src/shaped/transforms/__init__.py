"""Functions of functions: derivatives, `vmap`, loops and branches."""
