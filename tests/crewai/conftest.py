from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:  # CrewAI reads its own deprecated fields
            item.add_marker(pytest.mark.filterwarnings("ignore::DeprecationWarning:crewai"))
