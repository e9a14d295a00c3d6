"""The intermediate representation: a typed graph, and the tools that build, verify, print, rewrite and evaluate it."""
