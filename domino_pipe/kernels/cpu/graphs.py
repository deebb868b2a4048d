"""Walks a graph whose node i receives edges from the nodes senders[offsets[i] : offsets[i + 1]]."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import kernel


@kernel
def with_halo(offsets: Any, senders: Any, core: Any, hops: int, most: int, places: Any) -> np.ndarray:
    """The nodes of `core`, and then those from which it is reached in one hop, in two, and so on.

    It stops once there are more than `most`. `places` (N,) is scratch memory, which holds -1 before and after.
    """
    nodes, count, done = np.empty(max(most, len(core)) + 1, np.int32), len(core), 0
    for place in range(count):
        nodes[place], places[core[place]] = core[place], place
    for _ in range(hops):
        end = count
        for receiver in nodes[done:end]:
            for sender in senders[offsets[receiver] : offsets[receiver + 1]]:
                if places[sender] < 0 and count <= most:
                    nodes[count], places[sender] = sender, count
                    count += 1
        done = end
    for node in nodes[:count]:
        places[node] = -1
    return nodes[:count].copy()


@kernel
def edges_among(offsets: Any, senders: Any, nodes: Any, places: Any) -> np.ndarray:
    """int32 (E, 2): the sender and the receiver of each edge that joins two of `nodes`, by their places there."""
    room = count = 0
    for place in range(len(nodes)):
        places[nodes[place]] = place
        room += offsets[nodes[place] + 1] - offsets[nodes[place]]
    edges = np.empty((room, 2), np.int32)
    for place in range(len(nodes)):
        for sender in senders[offsets[nodes[place]] : offsets[nodes[place] + 1]]:
            edges[count, 0], edges[count, 1] = places[sender], place
            count += places[sender] >= 0
    for node in nodes:
        places[node] = -1
    return edges[:count]


@kernel
def spread_edges(pairs: Any, padding: int, edges: Any, mask: Any) -> None:
    """Fills int64 `edges` (2, E) and their mask from int32 `pairs`, which are flat."""
    count, senders, receivers = len(pairs) // 2, edges[0], edges[1]
    for i in range(count):
        senders[i], receivers[i] = pairs[2 * i], pairs[2 * i + 1]
    senders[count:], receivers[count:], mask[:count], mask[count:] = padding, padding, True, False
