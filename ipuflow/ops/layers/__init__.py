"""The layers of neural networks that are made of simpler operators. They have the names of torch.nn.functional."""
