"""The simulated card, as the driver sees it."""
