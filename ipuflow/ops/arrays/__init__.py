"""The operators on whole arrays that are made of simpler ones. Most have NumPy's names."""
