"""What a profile stores about a build and its run."""
