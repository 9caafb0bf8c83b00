"""Dask's mutual TLS, set up as the manual says."""

import subprocess
import sys

import pytest

from support.cluster import Cluster

TUNE = [sys.executable, "-m", "metasched", "tune", "matmul", "m=32", "n=32", "k=32", "--trials=3"]


def certificate(folder, name):
    key, signed = folder / f"{name}.key", folder / f"{name}.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    subprocess.run([*command, "-keyout", key, "-out", signed], check=True, capture_output=True)
    return key, signed


@pytest.mark.large
def test_only_a_holder_of_a_certificate_gets_in(tmp_path, monkeypatch):
    def present(role, key, signed):
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY", str(key))
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT", str(signed))

    ours = certificate(tmp_path, "ours")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CA_FILE", str(ours[1]))
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "True")
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        present(role, *ours)
    with Cluster(tmp_path, "tls") as cluster:
        cluster.start().node("node")
        run = subprocess.run([*TUNE, "--cluster", cluster.address], capture_output=True, text=True)
        assert run.returncode == 0 and "after 3 trials" in run.stdout, run.stderr

        present("CLIENT", *certificate(tmp_path, "stranger"))
        monkeypatch.setenv("METASCHED_CLUSTER_PATIENCE", "2")
        run = subprocess.run([*TUNE, "--cluster", cluster.address], capture_output=True, text=True)
        assert run.returncode == 1 and "cannot reach the scheduler" in run.stderr
        assert "Traceback" not in run.stderr
