"""Runs every kernel in children that are forked after the thread pools were used, and while Numba's lock is held."""

import importlib
import os
import signal
import threading
import time

import torch

from tests.shapes import sphere


def results():
    from domino_pipe import kernels

    vertices, faces = sphere(6)
    points = POINTS
    padded, mask = kernels.pad(points, 2 * len(points))
    found = [
        kernels.unpad(padded, mask),
        kernels.shuffle(points)[0],
        kernels.nearest(vertices, points, 1)[0],
        kernels.signed_distance(vertices, faces, HALVED)[0],
    ]
    return [float(array.numpy().sum(dtype="f8")) for array in found]


def in_a_child():
    reader, writer = os.pipe()
    if os.fork() == 0:
        signal.alarm(200)
        os.write(writer, f"{results()} on {torch.get_num_threads()} threads".encode())
        os._exit(0)
    os.close(writer)
    os.wait()
    return os.read(reader, 1000).decode()


def hold_numbas_lock(held):
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        held.set()
        time.sleep(0.5)


torch.set_num_threads(2)
# Made before any fork, since the script's own work in torch would hang in a child.
POINTS = torch.from_numpy(sphere(6)[0]).repeat(2000, 1)
HALVED = (POINTS / 2).bfloat16()
print(in_a_child())  # before the package is imported
importlib.import_module("domino_pipe.kernels")
held = threading.Event()
threading.Thread(target=hold_numbas_lock, args=[held]).start()
held.wait()
print(in_a_child())
print(f"{results()} on 2 threads")
print(in_a_child())
