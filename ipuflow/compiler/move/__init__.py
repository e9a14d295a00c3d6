"""Moving data from one layout to another."""
