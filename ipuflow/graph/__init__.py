"""`Graph` and `Tensor`: how a user's program is traced into the IR."""
