"""Content-hashed stages, their store, and the executor that runs what is missing. It knows nothing of IPUs."""
