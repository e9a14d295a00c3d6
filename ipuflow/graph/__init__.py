"""Tensor graphs: as users build them, and as the compiler reads them."""
