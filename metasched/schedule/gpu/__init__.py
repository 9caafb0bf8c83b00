"""What a schedule means on a GPU: its kernels, their threads, and where their buffers live."""
