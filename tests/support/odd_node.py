"""A node that logs each trial, and has one oddity. Arguments: address, name, oddity."""

import errno
import os
import sys
from dataclasses import replace
from functools import partial

from metasched.cluster import node
from metasched.cluster.daemon import run_node
from metasched.cluster.requests import UnknownSessionError
from metasched.cluster.slot import Slot
from metasched.logs import log, start_logging
from metasched.runner.cpu import CpuRunner
from metasched.target import host
from metasched.target.target import Target
from support import planted

address, name, oddity = sys.argv[1:]


class Logging(CpuRunner):
    def __init__(self, *arguments, **options):
        log("prepared")
        if oddity == "full":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if oddity == "forgetful":
            raise UnknownSessionError
        super().__init__(*arguments, **options)

    def measure(self, trace, *arguments):
        record = super().measure(trace, *arguments)
        log("measured", trace=trace.to_json())
        return record

    def retime(self, traces, best, seconds, deadline):
        log("retimed", traces=len(traces), seconds=seconds)
        return super().retime(traces, best, seconds, deadline)

    def _record(self, *arguments):
        record = super()._record(*arguments)
        return replace(record, latency=record.latency * 50) if oddity == "slow" else record


if oddity == "old":
    node.VERSION = "0.0.1"
if oddity == "foreign":
    foreign = replace(host.host_processor(), name="other-model")
    host.host_processor = lambda: foreign
runner = partial(Logging, generate=planted.generate) if oddity == "planted" else Logging
start_logging(verbose=False)
run_node(address, [Slot(Target(), runner)], "127.0.0.1", name)
