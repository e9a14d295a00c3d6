"""Factorisations of dense matrices. Each takes a batch, of shape (count, rows, columns), in blocks of 16."""
