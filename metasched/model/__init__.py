"""Whole models: a graph of tensors, cut into workloads, tuned together and run as one."""
