"""A tuning service as its clients and workers reach it, over HTTP."""
