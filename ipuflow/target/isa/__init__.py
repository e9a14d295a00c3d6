"""The instruction set: forms, registers and aliases."""
