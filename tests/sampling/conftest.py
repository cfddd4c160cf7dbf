import multiprocessing
import threading

import pytest


@pytest.fixture
def nothing_left_behind():
    threads, children = set(threading.enumerate()), set(multiprocessing.active_children())
    yield
    assert set(threading.enumerate()) <= threads
    assert set(multiprocessing.active_children()) <= children
