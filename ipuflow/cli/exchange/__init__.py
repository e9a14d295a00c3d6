"""The command that shows exchange rows."""
