"""Using a tuning service from Python."""

from metasched.client.client import Client
from metasched.client.job import Job

__all__ = ["Client", "Job"]
