"""What the detector saves with a paused run."""

from pathlib import Path

from loopbound import Repeats
from loopbound.features.loops.detector import Detector
from loopbound.values.prompt import AskedCall, Reply

RELEASED = Path(__file__).with_name("memory_0_1_0.json")
"""Written by 0.1.0, paused at the fourth search for "it" that had found "nothing"."""


def search(detector, id):
    detector.after_model(Reply(calls=(AskedCall("search", {"query": "it"}, id),)), 1, True)
    return detector.before_tool("search", {"query": "it"}, None)


def test_the_first_release_s_memory_loads_and_its_loop_goes_on():
    detector = Detector(Repeats(), lambda name: False, b"")
    detector.load(RELEASED.read_text())
    assert "asked for 4 times" in detector.before_tool("search", {"query": "it"}, None).detail
    detector.forgive()
    assert detector.before_tool("search", {"query": "it"}, None) is None
    detector.after_tool("search", {"query": "it"}, "nothing", False, None)
    assert "asked for 5 times" in search(detector, "c5").detail


def test_the_second_release_s_memory_still_knows_its_conversation():
    """It was saved after the fourth reply that asked, in plain text, for the same search."""
    detector = Detector(Repeats(), lambda name: False, b"")
    detector.load(RELEASED.with_name("memory_format_2.json").read_text())
    assert "asked for 4 times" in detector.before_tool("search", {"query": "it"}, None).detail


def test_arguments_that_wait_for_their_result_are_not_saved():
    detector = Detector(Repeats(), lambda name: False, b"")
    detector.after_model(Reply(calls=(AskedCall("search", {"query": "private"}, "c1"),)), 1, True)
    assert "c1" in detector.dump()
    assert "private" not in detector.dump()
