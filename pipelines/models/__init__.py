"""What minilm.py and smollm.py are made of."""
