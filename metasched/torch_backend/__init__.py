"""The back end of `torch.compile`. PyTorch finds `entry.py`, and only that loads PyTorch here."""
