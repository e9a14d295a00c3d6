"""A profile in the forms that other tools read."""
