"""Running a kernel as plain Python on NumPy arrays, for debugging."""
