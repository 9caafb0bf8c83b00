"""`Kernel.profile`: timers for each kind of hardware, the work of each stage, and the table."""
