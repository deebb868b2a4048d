"""Makes torch believe in GPUs, and puts the stand-in where CuPy would be."""

import contextlib
import sys
import threading

import pytest
import torch


def pretend_four_gpus(monkeypatch):
    """Gives the set of those that have a context: as in CUDA 12, selecting one opens it."""
    opened, thread = set(), threading.local()

    def exchange(index, opens=True):
        former, thread.index = torch.cuda.current_device(), getattr(index, "index", index)
        opened.update([thread.index] * opens)
        return former

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(thread, "index", 0))
    monkeypatch.setattr(torch.cuda, "set_device", exchange)
    monkeypatch.setattr(torch.cuda, "_exchange_device", exchange)
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", lambda index: exchange(index, opens=False))
    return opened


@contextlib.contextmanager
def stand_in():
    """Yields the stand-in, for code outside a test."""
    from tests.cuda_stand_in import strict_cupy

    with pytest.MonkeyPatch.context() as monkeypatch:
        pretend_four_gpus(monkeypatch)
        monkeypatch.setitem(sys.modules, "cupy", strict_cupy)
        yield strict_cupy
