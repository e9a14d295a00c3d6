"""From a placed plan to exchange rows, each tile's program and image, and a package."""
