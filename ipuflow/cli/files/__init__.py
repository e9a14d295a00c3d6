"""The commands that work on sources, objects, images and packages."""
