"""Planning and lowering of the operators that run on the matrix unit: `matmul` and `attention`."""
