"""Choosing a product's schedule. It is a pure function of shapes, dtypes, layouts and a memory budget.

`matmul` and `attention` list candidate schedules, `estimate` prices them, and `search` keeps the best. `tiling` then
gives the winner its tiles, which is all that the emitter needs.
"""
