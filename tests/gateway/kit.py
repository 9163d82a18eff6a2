import sys

RUN = [sys.executable, "-m", "loopbound", "run"]
CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello."}]}


def python(code):
    return [sys.executable, "-c", code]
