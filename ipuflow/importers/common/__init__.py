"""What every importer needs: refusals, the chip's stand-ins for types, constants, and the choice of precision."""
