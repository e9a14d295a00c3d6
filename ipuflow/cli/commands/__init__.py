"""The commands' arguments and help, with a module for each group.

A command imports the code that does its work when it runs, so that `--help` is quick. Those that ipu-stack also has
keep its names and output.
"""
