"""A strict CuPy without a GPU: arrays refuse implicit transfers, and kernels run on an emulated grid."""
