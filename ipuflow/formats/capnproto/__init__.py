"""Cap'n Proto's encoding, read and written a whole column at a time."""
