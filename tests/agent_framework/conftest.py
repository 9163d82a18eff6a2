from tests.conformance.search import ran, search  # noqa: F401
