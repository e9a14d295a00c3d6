"""Where results are kept, how they are found again, and how the store is kept small."""
