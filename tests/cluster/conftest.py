import pytest

from support.cluster import Cluster


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("METASCHED_CLUSTER_PATIENCE", "9")
    with Cluster(tmp_path) as processes:
        yield processes.start()
