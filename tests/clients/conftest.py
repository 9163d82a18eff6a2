import pytest


@pytest.fixture(autouse=True)
def _point_at_the_provider(aws):
    """No client is made without dummy keys."""
