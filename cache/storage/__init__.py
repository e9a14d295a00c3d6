"""The files of a store: reading and writing them, and keeping their size in bounds."""
