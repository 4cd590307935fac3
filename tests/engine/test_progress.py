import io
import sys
from types import SimpleNamespace

import pytest

from expfam_bregman.engine import progress
from expfam_bregman.engine.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def report(monkeypatch):
    """What a fit prints whose iterations end at the given times."""

    def report(stream, verbose, times):
        clock = SimpleNamespace(monotonic=lambda: 0.0)
        monkeypatch.setattr(progress, "time", clock)
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setenv("TERM", "xterm")
        with Progress("[bold]Fit", verbose) as status:
            for iteration, now in enumerate(times, 1):
                clock.monotonic = lambda now=now: now
                status.update(iteration, 2.5)
        return stream.getvalue() if stream else ""

    return report


def test_verbose_prints_a_few_lines_a_second(report):
    lines = report(io.StringIO(), True, [0.0, 0.01, 0.5]).splitlines()
    assert lines == [f"[bold]Fit, iteration {i}, objective 2.5" for i in (1, 3)]


def test_by_default_only_a_long_fit_on_a_terminal_shows(report):
    assert report(Terminal(), None, [0.1, 0.9]) == ""
    assert report(io.StringIO(), None, [0.1, 5.0]) == ""
    assert report(Terminal(), False, [0.1, 5.0]) == ""
    assert "[bold]Fit, iteration 2" in report(Terminal(), None, [0.1, 5.0])


def test_a_program_without_standard_error(report):
    assert report(None, None, [5.0]) == ""


@pytest.mark.parametrize(
    ("cause", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (ValueError(), SystemError)]
)
def test_an_interrupt_that_numba_wrapped_is_unwrapped(cause, raised):
    inner = SystemError()
    inner.__cause__ = cause
    with pytest.raises(raised), Progress():
        raise SystemError from inner
