"""The commands that keep running: `serve`, `worker` and `node`."""

import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from metasched.cli.options import Location, Scheduler, Url, chosen_url
from metasched.cli.quantities import count, duration, megabytes, quantity, rate
from metasched.logs import start_logging
from metasched.worker.stopping import Stop

Verbose = Annotated[bool, Option("--verbose", help="Log every request, and every record.")]


def serve(
    database: Location = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    with_worker: Annotated[bool, Option("--with-worker", help="Tune on this machine too.")] = False,
    lease_seconds: Annotated[
        float,
        quantity(duration, "A worker that is silent this long loses its job.", least=1, most=3600),
    ] = 20,
    max_attempts: Annotated[
        int, quantity(count, "A job fails after losing this many.", least=1)
    ] = 5,
    max_queued: Annotated[int, quantity(count, "Jobs that may wait.", least=1)] = 1000,
    max_body_mb: Annotated[
        float, quantity(megabytes, "For one request.", least=0.01, most=1024)
    ] = 8,
    rate_limit: Annotated[
        float, quantity(rate, "Requests a second, for a token.", least=0.1)
    ] = 1000,
    demand_trials: Annotated[
        int, quantity(count, "For each workload that is tuned on demand.", least=1, most=100_000)
    ] = 64,
    verbose: Verbose = False,
    train: Annotated[bool, Option(help="Fit cost models as records arrive.")] = True,
) -> None:
    """Run the tuning service: its REST API and its dashboard."""
    from metasched.database.queue.rows import Policy

    if TYPE_CHECKING:
        from server import main
    else:  # Python that starts in a clone imports the clone, whose server lies beside the package.
        main = importlib.import_module(
            "metasched.server.main" if find_spec("metasched.server") else "server.main"
        )
    start_logging(verbose=verbose)
    main.serve(
        database,
        host,
        port,
        policy=Policy(lease_seconds, max_attempts, max_queued, demand_trials),
        rate=rate_limit,
        max_body_bytes=int(max_body_mb * (1 << 20)),
        with_worker=with_worker,
        trains=train,
    )


def worker(
    url: Url = None,
    target: Annotated[
        list[str] | None, Option(help="Offer this one; repeatable. Default: this machine's all.")
    ] = None,
    name: Annotated[str | None, Option(help="Default: the host's name and the process.")] = None,
    cluster: Scheduler = None,
    verbose: Verbose = False,
    until_input_ends: Annotated[bool, Option("--until-input-ends", hidden=True)] = False,
) -> None:
    """Take jobs from a service, with the token in METASCHED_TOKEN. SIGTERM hands a job back."""
    stop = Stop()  # Before the slow imports, so that an early signal counts too.
    from metasched.worker.daemon import work

    start_logging(verbose=verbose)
    if until_input_ends:
        stop.when_input_ends()
    work(chosen_url(url), target or (), name, cluster, stop)


def node(
    address: Annotated[str, Argument(help="The Dask scheduler's, as tcp://host:8786.")],
    target: Annotated[
        list[str] | None,
        Option(help="Give this one a slot; repeatable. Default: each GPU, or else the processor."),
    ] = None,
    host: Annotated[
        str | None, Option(help="The address to listen on. Default: the one facing the scheduler.")
    ] = None,
    name: Annotated[str | None, Option(help="Default: the address that it listens on.")] = None,
) -> None:
    """Join a Dask cluster as a measuring machine."""
    from metasched.cluster.daemon import run_node
    from metasched.cluster.node import slots_for

    start_logging(verbose=False)
    run_node(address, slots_for(target or ()), host, name)
