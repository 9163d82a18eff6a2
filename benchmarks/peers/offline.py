"""Keep a library that is being measured from reaching anything but the scripted provider."""

import os
import sys
from urllib.parse import urlsplit


def stay_offline():
    """From now on, end this process if it looks up or connects to anything but OPENAI_BASE_URL."""
    provider = urlsplit(os.environ["OPENAI_BASE_URL"])

    def audit(event, args):
        wanders = event == "socket.connect" and args[1] != (provider.hostname, provider.port)
        if wanders or (event == "socket.getaddrinfo" and args[0] not in (provider.hostname, b"127.0.0.1")):
            print(
                f"A library tried to reach beyond the provider: {event} {args}", file=sys.stderr, flush=True
            )
            os._exit(1)  # it might swallow an exception

    sys.addaudithook(audit)
