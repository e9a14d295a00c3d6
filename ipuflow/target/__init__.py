"""Facts about the IPU21: its memory, its tiles and their wiring, and the matrix unit's flags."""
