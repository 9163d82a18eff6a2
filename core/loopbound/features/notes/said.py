"""What the runs of one tree have said to their models, and have yet to say."""

from loopbound.features.notes.additions import Additions
from loopbound.state.run import RunState


class Said:
    has_tools = False
    """Some request has offered tools."""

    def __init__(self, key: bytes) -> None:
        self.notices: dict[RunState, str] = {}
        """What waits for each run's next request."""
        self.additions = Additions(key)
        self.stale_thinking: set[str] = set()
        self.no_notes_for: set[str] = set()
        """Models whose provider has turned a note down."""
        self.told: set[str] = set()
        """The topics that a history on the server has been given."""
