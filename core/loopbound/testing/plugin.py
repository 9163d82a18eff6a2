"""The pytest plugin: the `provider` fixture."""

import os
from collections.abc import Iterator

import pytest

from ._provider import Provider


@pytest.fixture
def provider(monkeypatch: pytest.MonkeyPatch) -> Iterator[Provider]:
    """A started scripted provider, with the SDKs' environment variables pointing at it.

    Unless a store is named, shared caps are kept in memory, so that tests charge no real tenant.
    """
    monkeypatch.setenv("LOOPBOUND_STORE", os.environ.get("LOOPBOUND_STORE") or "memory")
    with Provider() as started:
        for name, value in started.env.items():
            monkeypatch.setenv(name, value)
        yield started
