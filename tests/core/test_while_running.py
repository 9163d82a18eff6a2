import asyncio
from contextlib import contextmanager

import pytest

from loopbound.adapter import while_running


def test_only_the_work_sees_the_block_and_a_cancellation_still_reaches_it():
    inside, seen = [], []

    @contextmanager
    def block():
        inside.append(True)
        try:
            yield
        finally:
            inside.pop()

    async def work(seconds):
        try:
            return await asyncio.sleep(seconds, "result")
        finally:
            seen.append(bool(inside))

    async def main():
        assert await while_running(work(0), block) == "result"
        asyncio.get_running_loop().call_soon(lambda: seen.append(bool(inside)))
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await while_running(work(30), block)

    asyncio.run(main())
    assert seen == [True, False, True]
