"""Where a running stage has its items made: in its own thread, a pool of processes, or the rest of its cluster."""
