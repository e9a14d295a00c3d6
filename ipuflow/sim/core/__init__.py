"""A tile's state, and what the meanings of instructions are written against."""
