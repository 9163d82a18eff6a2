"""Carry a run into the work that it starts: threads, tasks, processes and the jobs of pools and queues."""

from loopbound.carrying import anyio_workers, pools, queues, tasks, threads
from loopbound.patching.registry import once
from loopbound.state import collector


def install() -> None:
    once(_install)


def _install() -> None:
    collector.watch()
    threads.install()
    pools.install()
    tasks.install()
    queues.install()
    anyio_workers.install()
