"""The CUDA device and backend: CuPy holds the arrays, LLVM writes the kernels, cuBLAS takes the products."""
