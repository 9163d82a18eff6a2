"""What a user can choose about a gateway."""

from collections.abc import Callable
from typing import NamedTuple


class Options(NamedTuple):
    hosts: tuple[str, ...] = ()
    """Hosts to decrypt besides the providers'."""
    redirect: tuple[str, ...] = ()
    """Variables whose base URLs are replaced by addresses at the gateway."""
    reword: Callable[[str], str] = str
    """Applied to the text of a refusal."""
