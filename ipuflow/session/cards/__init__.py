"""Several cards as one session. Each runs an ordinary package, and their data goes through the host."""
