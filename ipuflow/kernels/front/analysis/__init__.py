"""What the loads and stores of a kernel say about its passes and its workers."""
