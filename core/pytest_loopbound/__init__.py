"""The pytest plugin. pytest imports it in every session, so it imports loopbound only once that is used."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from loopbound.testing import Provider


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("loopbound", "bounds on the whole session's model calls")
    group.addoption(
        "--loopbound-usd", metavar="DOLLARS", help="the most that the session may spend on models"
    )
    group.addoption(
        "--loopbound-model-calls", metavar="N", type=int, help="the most model calls that it may make"
    )


def pytest_configure(config: pytest.Config) -> None:
    usd, model_calls = config.getoption("loopbound_usd"), config.getoption("loopbound_model_calls")
    if usd is not None or model_calls is not None:
        from pytest_loopbound._session import BoundedSession

        config.pluginmanager.register(BoundedSession(config, usd, model_calls))


@pytest.fixture
def provider(monkeypatch: pytest.MonkeyPatch) -> Iterator["Provider"]:
    """A scripted provider that the SDKs' variables point at. A model call to elsewhere is refused."""
    from loopbound.api.install import install
    from loopbound.testing import Provider
    from loopbound.transports import strict

    install()
    # Unless a store is named, shared caps stay in memory, so that tests charge no real tenant.
    monkeypatch.setenv("LOOPBOUND_STORE", os.environ.get("LOOPBOUND_STORE") or "memory")
    with Provider() as started:
        for name, value in started.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(strict, "only_server", started.url.removeprefix("http://"))
        yield started
