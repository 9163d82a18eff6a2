"""What every adapter must do. A framework's tests import all of this and supply the fixture `driver`.

A driver has:

- `adapter(budget, **options)`: the framework's adapter object.
- `agent(adapter, base_url, *, tools=(), model="gpt-4o", stream=False)`: its plainest tool-calling agent,
  with no native limit, and with no loopbound at all if `adapter` is None. The agent has `run(prompt)`
  and `arun(prompt)`, which return the final text and raise `BudgetExceeded` for a stop or a pause.
- `limited(adapter, base_url, tool, *, stream)`: a dict of functions, each of which runs an agent that has a
  small limit of the framework's own, and returns the result's text. It has "returns" if the framework can end
  on such a limit with a result, and "raises" if it can with an error.
"""

import pytest

pytest.register_assert_rewrite(
    *(
        f"tests.conformance.{part}"
        for part in (
            "bounds",
            "callers",
            "endings",
            "finishing",
            "healthy",
            "limits",
            "lives",
            "loops",
            "tools",
        )
    )
)

from tests.conformance.bounds import *  # noqa: E402, F403
from tests.conformance.callers import *  # noqa: E402, F403
from tests.conformance.endings import *  # noqa: E402, F403
from tests.conformance.finishing import *  # noqa: E402, F403
from tests.conformance.healthy import *  # noqa: E402, F403
from tests.conformance.limits import *  # noqa: E402, F403
from tests.conformance.lives import *  # noqa: E402, F403
from tests.conformance.loops import *  # noqa: E402, F403
from tests.conformance.story import story  # noqa: E402, F401
from tests.conformance.tools import *  # noqa: E402, F403
