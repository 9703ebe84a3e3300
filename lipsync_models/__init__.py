"""Tensors in, tensors out: audio features, networks, losses and weight files."""
