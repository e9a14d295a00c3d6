"""What is settled on import: types, constants, function bodies, known branches and loops, and sequences."""
