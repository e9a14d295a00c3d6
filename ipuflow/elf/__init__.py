"""Colossus ELF objects, their relocations, and the linker."""
