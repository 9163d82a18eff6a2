"""Carry a run into the work that it starts: threads, tasks, processes and the jobs of pools and queues."""

from loopbound.carrying import pools, queues, tasks, threads
from loopbound.patching.registry import once


def install() -> None:
    once(_install)


def _install() -> None:
    threads.install()
    pools.install()
    tasks.install()
    queues.install()
