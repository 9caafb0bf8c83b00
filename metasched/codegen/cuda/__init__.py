"""Lowering for NVIDIA GPUs, and the CUDA C++ emitter."""
