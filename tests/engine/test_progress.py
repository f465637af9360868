import io
import sys
import threading

import pytest

import bayesjax as bj
from bayesjax.engine import progress


class Pipe(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Event()

    def write(self, text):
        self.written.set()
        return super().write(text)


class Terminal(Pipe):
    def isatty(self):
        return True


Cell = type("OutStream", (Pipe,), {"__module__": "ipykernel.iostream"})


def shown(monkeypatch, stream, quiet, work):
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    monkeypatch.setattr(sys, "stderr", stream)
    work()
    return stream.getvalue()


@pytest.mark.parametrize("kind", [Terminal, Cell])
def test_a_long_wait_shows_one_line_and_then_erases_it(monkeypatch, kind):
    stream = kind()

    @progress.showing_progress("Fitting")
    @progress.showing_progress("Inner")
    def work():
        progress.report("Sampling", 1, 4)
        while "Sampling 25%" not in stream.getvalue():
            assert stream.written.wait(60)
            stream.written.clear()

    *lines, blank, end = shown(monkeypatch, stream, 0, work).split("\r")
    assert (blank, end) == (" " * len(lines[-1]), "") and "Inner" not in "".join(lines)


@pytest.mark.parametrize(
    ("kind", "quiet", "shows"), [(Terminal, 0, True), (Terminal, 3600, False), (Pipe, 0, False)]
)
def test_a_fit_of_arrays_shows_it_only_when_long_and_watched(monkeypatch, kind, quiet, shows):
    def work():
        bj.fit([[1, 0, 0, 0, 0, 0, 2]], [1], bj.Conjugate(0, 1, 1, 1))

    assert ("Fitting" in shown(monkeypatch, kind(), quiet, work)) == shows
