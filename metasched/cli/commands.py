"""All the commands, under one program."""

from typer import Typer

from metasched.cli import (
    administration,
    listings,
    queue,
    serving,
    stored,
    taking,
    tokens,
    training,
    tuning,
)

app = Typer(
    help="Find fast, checked schedules for tensor computations.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(tuning.tune, training.train, listings.ops, listings.targets, stored.best, stored.show),
    *(taking.report, taking.export),
    *(serving.serve, serving.worker, serving.node, queue.submit, queue.jobs, queue.cancel),
):
    app.command()(command)
app.add_typer(administration.db, name="db")
app.add_typer(tokens.token, name="token")
