"""What both ends of a cluster take from the user."""

import math
import os
from contextlib import suppress

from distributed.comm.addressing import get_address_host_port

from metasched.errors import ArgumentError

_PATIENCE = "METASCHED_CLUSTER_PATIENCE"


def patience() -> float:
    """The seconds to wait for a scheduler, or for a suitable node."""
    text = os.environ.get(_PATIENCE) or "30"
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ArgumentError(f"{_PATIENCE} must be a positive number of seconds, not {text!r}")


def checked_address(text: str) -> str:
    address = text.strip().rstrip("/").lower()
    with suppress(ValueError, NotImplementedError):
        host, port = get_address_host_port(address)
        if host and 0 < port < 1 << 16:
            return address
    raise ArgumentError(f"a scheduler's address is like tcp://host:8786 or tls://..., not {text!r}")
