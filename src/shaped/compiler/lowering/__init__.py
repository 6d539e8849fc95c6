"""From a graph of primitives to kernels. Views and elementwise ops fuse into whatever uses them."""
