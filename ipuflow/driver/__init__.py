"""The driver: it resets, loads, starts and calls a card, and never knows whether that card is simulated."""
