"""The stages that run a package, profile it and check its outputs."""
