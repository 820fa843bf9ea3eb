"""Long work names itself, and a search keeps the threads of BLAS off the cores."""

import io
import sys
import threading
import time

import pytest
import threadpoolctl

from hamflow._base import blas, progress
from hamflow._cli import streams


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    for name in ("_DELAY", "_SILENCE", "_LOGGED_EVERY"):
        monkeypatch.setattr(progress, name, 0)
    monkeypatch.setattr(progress, "_TICK", 0.005)


def wait_for(text, stream):
    """Stay busy, as a compilation does, until the text is shown."""
    for _ in range(2000):
        if text in stream.getvalue():
            return
        time.sleep(0.005)
    pytest.fail(f"{text!r} is not in {stream.getvalue()!r}")


def test_the_command_names_the_innermost_work_even_in_a_log(monkeypatch):
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    with progress.showing():
        with progress.doing("aligning"):
            for item in progress.counted("abcd"):
                if item == "c":
                    wait_for("aligning, 50% [00:", log)
        wait_for("working [", log)


def test_a_result_is_not_printed_on_the_line_of_progress(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    monkeypatch.setattr(sys, "stdout", screen)
    with streams.forgiving(), progress.showing():
        wait_for("working [", screen)
        monkeypatch.setattr(progress, "_SILENCE", 60)
        print("the result")
    assert screen.getvalue().endswith("\rthe result\n")


def test_a_bar_appears_though_nothing_advances_it(monkeypatch):
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    monkeypatch.setattr(progress, "_DELAY", 0.02)
    with progress.showing(), progress.bar("target", total=None):
        wait_for("target: 0", log)


def test_python_shows_progress_only_to_someone_who_watches(monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    threads = set(threading.enumerate())
    with progress.doing("fitting"):
        assert set(threading.enumerate()) <= threads
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with pytest.raises(KeyboardInterrupt), progress.doing("fitting"):
        wait_for("fitting [", screen)
        raise KeyboardInterrupt
    assert not any("_tick" in thread.name for thread in threading.enumerate())


def test_blas_gets_its_threads_back_when_the_last_block_ends():
    def counts():
        return {
            each["num_threads"]
            for each in threadpoolctl.threadpool_info()
            if each["user_api"] == "blas"
        }

    with threadpoolctl.threadpool_limits(2, "blas"):
        first, second = blas.on_one_thread(), blas.on_one_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)  # as when two threads end in the order in which they began
        assert 1 in counts()
        second.__exit__(None, None, None)
        assert counts() == {2}
