"""The commands that drive a card."""
