"""The pytest plugin: the `provider` fixture."""

from collections.abc import Iterator

import pytest

from ._provider import Provider


@pytest.fixture
def provider(monkeypatch: pytest.MonkeyPatch) -> Iterator[Provider]:
    """A started scripted provider, with the SDKs' environment variables pointing at it."""
    with Provider() as started:
        for name, value in started.env.items():
            monkeypatch.setenv(name, value)
        yield started
