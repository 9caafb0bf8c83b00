"""Counts for Prometheus. They hold no names, so they need no token."""

import prometheus_client as prometheus

from metasched.database.queue.jobs import Jobs


class Metrics:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._registry = jobs, prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self.requests = prometheus.Histogram(
            "metasched_request_seconds",
            "Requests to this process.",
            ["method", "route", "status"],
            registry=self._registry,
        )
        self.records = prometheus.Counter(
            "metasched_records_added",
            "New records that this process took.",
            registry=self._registry,
        )
        self.lapses = prometheus.Counter(
            "metasched_leases_lapsed", "Jobs taken from silent workers.", registry=self._registry
        )
        self._states = prometheus.Gauge(
            "metasched_jobs", "Jobs in the database.", ["state"], registry=self._registry
        )
        self._workers = prometheus.Gauge(
            "metasched_live_workers", "Workers heard from within a lease.", registry=self._registry
        )

    def text(self) -> bytes:
        for state, count in self._jobs.counts().items():
            self._states.labels(state).set(count)
        self._workers.set(self._jobs.live_workers())
        return prometheus.generate_latest(self._registry)
