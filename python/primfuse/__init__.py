"""A PyTorch compiler for CPUs."""
