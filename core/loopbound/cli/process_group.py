"""Signal a child and all that it has started. The child must lead a process group of its own."""

import os
import signal
import subprocess
import sys


def send(leader: int, number: int) -> bool:
    """Returns whether any process was there. Signal 0 only asks that. Not for Windows."""
    try:
        os.killpg(leader, number)
    except (ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        return False
    return True


def kill(leader: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
    else:
        send(leader, signal.SIGKILL)
