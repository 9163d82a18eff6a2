import sys
import time

RUN = [sys.executable, "-m", "loopbound", "run"]
CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello."}]}


def python(code):
    return [sys.executable, "-c", code]


def eventually(check, seconds=30):
    until = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < until, "It did not happen."
        time.sleep(0.02)
    return found
