"""The `metasched` command in a process that is forked from one that has imported a server's code.

The imports are most of the time that a server takes to start.
"""

import multiprocessing
import os
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_IMPORTED = ["metasched.cli.main", "metasched.server.main", "alembic.command", "psycopg", "pytest"]


class Forked:
    """Like a `Popen` whose standard output is a pipe of text. Standard error joins the `log`."""

    def __init__(self, words, log, environment):
        _CONTEXT.set_forkserver_preload(_IMPORTED)
        ours, theirs = _CONTEXT.Pipe(duplex=False)
        with ours, theirs:
            arguments = words, theirs, log, environment
            self._process = _CONTEXT.Process(target=_run, args=arguments, daemon=True)
            self._process.start()
            self.stdout = os.fdopen(os.dup(ours.fileno()))
        self.pid = self._process.pid

    def kill(self):
        self._process.kill()

    def wait(self):
        self._process.join()
        return self._process.exitcode

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stdout.close()
        self.wait()


def _run(words, output, log, environment):
    from metasched.cli.main import main

    os.dup2(output.fileno(), 1)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = words
    main()
