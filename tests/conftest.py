"""Keep every test offline and repeatable: no telemetry, no real keys, no socket beyond loopback."""

import atexit
import functools
import importlib.util
import ipaddress
import os
import shutil
import signal
import socket
import tempfile

import pytest

CREWAI_STORAGE = tempfile.mkdtemp(prefix="loopbound-tests-")
atexit.register(shutil.rmtree, CREWAI_STORAGE, ignore_errors=True)

# Set on import, because the frameworks read these as they are imported.
for name in list(os.environ):
    vendors = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "AWS_")
    if name.endswith("_API_KEY") or name.startswith(vendors):
        del os.environ[name]
os.environ.update(
    ANONYMIZED_TELEMETRY="false",
    AWS_CONFIG_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_STORAGE_DIR=CREWAI_STORAGE,
    CREWAI_TRACING_ENABLED="false",
    DSPY_CACHEDIR=os.path.join(CREWAI_STORAGE, "dspy"),
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="true",
    LOOPBOUND_STORE="memory",  # or a shared cap would make a file in the repository
    OPENAI_AGENTS_DISABLE_TRACING="true",
    OTEL_SDK_DISABLED="true",  # a test of OpenTelemetry unsets this before it makes its providers
)
for name in ("NO_PROXY", "no_proxy"):
    os.environ[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.1", "localhost"]))

# A shell's background job ignores these, and so would the programs that the tests interrupt.
for name, default in (("SIGINT", signal.default_int_handler), ("SIGQUIT", signal.SIG_DFL)):
    if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
        signal.signal(getattr(signal, name), default)

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
    )
    settings.load_profile("seeded")

refused_hosts = []


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost")


def guarded(function, host_of):
    """Refuse, and also take note: SDKs and agents swallow connection errors."""

    @functools.wraps(function)
    def guard(*args, **kwargs):
        host = host_of(*args, **kwargs)
        if not is_loopback(host):
            refused_hosts.append(host)
            raise ConnectionRefusedError(f"Tests may reach only loopback, not {host!r}.")
        return function(*args, **kwargs)

    return guard


def peer(sock, address):
    return address[0] if sock.family in (socket.AF_INET, socket.AF_INET6) else None


@pytest.fixture(scope="session", autouse=True)
def _guard_sockets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", guarded(socket.socket.connect, peer))
        patch.setattr(socket.socket, "connect_ex", guarded(socket.socket.connect_ex, peer))
        patch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *_, **__: host))
        yield


@pytest.fixture(scope="session", autouse=True)
def _warm_up():
    """The first run of a process loads the price list, which must not use up a test's short deadline."""
    from loopbound import Budget, bounded_model

    Budget().run(bounded_model(str, model="gpt-4o"))


@pytest.fixture(autouse=True)
def _stay_on_loopback():
    yield
    hosts = set(refused_hosts)
    refused_hosts.clear()
    if hosts:
        pytest.fail(f"The test tried to reach beyond loopback: {hosts}")


@pytest.fixture
def provider(monkeypatch):
    """The plugin's, less its refusal of other servers, since these tests put proxies before it."""
    from loopbound.testing import Provider

    with Provider() as started:
        for name, value in started.env.items():
            monkeypatch.setenv(name, value)
        yield started


@pytest.fixture
def aws(provider, monkeypatch):
    """Point Bedrock's clients at the provider, with keys whose signatures it checks."""
    for name, value in provider.aws_env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def real_model():
    """The base URL of a real OpenAI-compatible model server on loopback."""
    url = os.environ.get("LOOPBOUND_TEST_BASE_URL")
    if not url:
        pytest.skip(
            "needs a real model: set LOOPBOUND_TEST_BASE_URL to an OpenAI-compatible server on loopback"
        )
    return url
