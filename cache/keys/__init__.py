"""What a result depends on: all that a stage can reach before it runs, and all that it reads while it runs."""
