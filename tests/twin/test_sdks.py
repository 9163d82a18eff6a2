import pytest

from tests.twin.sdks import Anthropic, Google, OpenAI
from tests.twin.suite import test_a_generous_budget_changes_nothing  # noqa: F401


@pytest.fixture(params=[OpenAI, Anthropic, Google], ids=["openai", "anthropic", "gemini"])
def driver(request):
    return request.param()
