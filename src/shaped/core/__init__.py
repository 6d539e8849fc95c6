"""The op record, devices, mutable cells, and the one `apply` that every computation passes through."""
