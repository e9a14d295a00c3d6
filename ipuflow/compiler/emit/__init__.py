"""What every rule emits through: the builder of a plan's buffers and steps."""
