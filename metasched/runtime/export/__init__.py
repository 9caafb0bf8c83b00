"""Kernels as files for C programs, and such files as kernels again."""
