"""Scripts that several frameworks' runaways share."""

from collections.abc import Callable

from loopbound.testing import Reply, Request, never_finishes


def succeeds_every(attempts: int) -> Callable[[Request], Reply | str]:
    def script(request: Request) -> Reply | str:
        if request.number % attempts:
            return Reply("Try again.", status=500, headers={"retry-after-ms": "1"})
        return never_finishes()(request)

    return script
