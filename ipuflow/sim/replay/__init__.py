"""Loops of matrix instructions, as the host's vector code.

Such a loop only carries numbers from memory through the matrix unit and back, and where they come from does not depend
on what they are. So a worker's run is followed once, with no numbers, to learn its addresses and cycles and that it
does not fault. Any worker that starts from the same state then replays that: it gathers all the operands, multiplies
whole rows at a time, and stores the results. Most tiles run the same code on the same addresses, so nearly all replay.
"""
