"""One search over many machines. Dask knows who is there, and carries the requests."""

from importlib.util import find_spec

from metasched.errors import ClusterError

if not find_spec("distributed"):
    raise ClusterError("a cluster needs Dask; install metasched with its extra `dask`")
