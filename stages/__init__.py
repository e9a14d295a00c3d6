"""The stages of a build and a run, one to a module, and the `Pipeline` that joins them.

A stage's key covers all that its module imports, so each module imports only what its stage needs.
"""
