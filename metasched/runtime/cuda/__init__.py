"""Running generated code on an NVIDIA GPU, through the driver."""
