"""A tool, and the queries that it has run."""

import pytest


@pytest.fixture
def ran():
    return []


@pytest.fixture
def search(ran):
    def search(query: str) -> str:
        """Search for something."""
        ran.append(query)
        return f"found {query}"

    return search
