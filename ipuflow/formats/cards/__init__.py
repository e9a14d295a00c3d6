"""What describes a program of several cards: its wiring, its file, and how its cards spent their time."""
