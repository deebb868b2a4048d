"""Reads a shard in an object store by blocks of chunks: several at once, ahead of need, and kept on a local disk."""

import contextlib
import ctypes
import dataclasses
import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.checksums import chunk_checksums
from domino_pipe.store.bytes import Buffers, ChangedFile, RangedRead, damaged
from domino_pipe.store.chunks import CRC_BYTES, ChunkedArray
from domino_pipe.store.description import digest
from domino_pipe.store.remote.block_cache import FetchedBlocks
from domino_pipe.store.remote.buckets import Reply, bucket_at
from domino_pipe.store.shards import verify_shard

REQUESTS_AT_ONCE = 32
_BLOCK_BYTES, _BLOCKS_A_REQUEST = 1 << 18, 16
_MOST_EXPECTED = 1024  # blocks that wait in memory for their reader


@dataclass(frozen=True)
class RemoteFile:
    """A ByteFile that can only be read, and of which each read is a request.

    `tag` is its array's checksum. `prepare` gives the object the same, so each reply shows whose bytes it holds.
    """

    address: str
    key: str
    length: int
    tag: str | None
    is_remote = True

    @property
    def path(self) -> str:
        return f"{self.address}/{self.key}"

    def size(self) -> int:
        return self.length

    def pinned(self) -> "RemoteFile":
        return self

    def reply(self, start: int, stop: int) -> Reply:
        reply = bucket_at(self.address).get(self.key, (start, stop))
        if reply is None or reply.size != self.length or (reply.tag and self.tag and reply.tag != self.tag):
            raise damaged(self.path, "the object is missing, cut short, or was replaced", ChangedFile)
        return reply

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        pass

    @contextlib.contextmanager
    def opened(self) -> Iterator[RangedRead]:
        def read(offset: int, buffers: Sequence[Any]) -> int:
            targets = Buffers.of(buffers)
            length = int(targets.table[:, 1].sum())
            return _scatter(self._bytes(offset, offset + length), targets) if length else 0

        yield read

    def write(self, offset: int, buffers: Sequence[Any]) -> None:
        raise PermissionError(f"{self.path} is written whole, or not at all")

    def _bytes(self, start: int, stop: int) -> bytes | memoryview:
        return self.reply(start, stop).content


@dataclass(frozen=True)
class FetchingFile(RemoteFile):
    """The chunks of `plain`, whose file is a RemoteFile. `name` begins the names of its blocks."""

    plain: ChunkedArray
    kept: FetchedBlocks
    name: str

    @classmethod
    def under(cls, plain: ChunkedArray, kept: FetchedBlocks, fingerprint: str) -> ChunkedArray:
        file: Any = plain.file
        name = f"{fingerprint[:24]}-{digest([plain.checksum, plain.chunk_bytes])[:16]}"
        return dataclasses.replace(plain, file=cls(file.address, file.key, file.length, file.tag, plain, kept, name))

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        numbers = {number for start, stop in ranges for number in self._blocks(start, stop)}
        self._request(sorted(number for number in numbers if not self.kept.has(self._name_of(number))))

    @property
    def _block_bytes(self) -> int:
        stride = self.plain.chunk_bytes + CRC_BYTES
        return stride * max(_BLOCK_BYTES // stride, 1)

    def _blocks(self, start: int, stop: int) -> range:
        return range(start // self._block_bytes, -(-stop // self._block_bytes))

    def _name_of(self, number: int) -> str:
        return f"{self.name}-{number}"

    def _bytes(self, start: int, stop: int) -> bytes | memoryview:
        numbers, blocks, awaited = self._blocks(start, stop), {}, {}
        for number in numbers:
            if expected := _traffic.claim(self._name_of(number)):
                awaited[number] = expected
            elif self._is_whole(number, content := self.kept.read(self._name_of(number))):
                blocks[number] = content
        absent = [number for number in numbers if number not in blocks and number not in awaited]
        awaited |= self._request(absent)
        for number, request in awaited.items():
            blocks[number] = request.result()[number]
        for number in absent:
            _traffic.claim(self._name_of(number))
        first = numbers[0] * self._block_bytes
        return memoryview(b"".join(blocks[number] for number in numbers))[start - first : stop - first]

    def _request(self, numbers: list[int]) -> dict[int, "Future[dict[int, bytes]]"]:
        """Sends one request for each run of those blocks that is not under way yet."""
        with _traffic.lock:
            runs: list[list[int]] = []
            for number in numbers:
                if _traffic.is_under_way(self._name_of(number)):
                    continue
                if not runs or runs[-1][-1] != number - 1 or len(runs[-1]) == _BLOCKS_A_REQUEST:
                    runs.append([])
                runs[-1].append(number)
            for run in runs:
                request = _traffic.pool.submit(self._fetch, run)
                _traffic.expected.update(dict.fromkeys(map(self._name_of, run), request))
            requests = {number: _traffic.expected[self._name_of(number)] for number in numbers}
            while len(_traffic.expected) > _MOST_EXPECTED:
                _traffic.expected.popitem(last=False)
        return requests

    def _fetch(self, run: list[int]) -> dict[int, bytes]:
        size = self._block_bytes
        for _ in range(2):  # a fault on the way is not taken for one in the store
            reply = self.reply(run[0] * size, min((run[-1] + 1) * size, self.plain.stored_bytes))
            blocks = {number: reply.content[place * size : (place + 1) * size] for place, number in enumerate(run)}
            if all(self._is_whole(number, content) for number, content in blocks.items()):
                break
        else:
            raise damaged(self.path, "a chunk fails its checksum")
        if reply.tag is None:
            self._verify_once(reply.version)
        for number, content in blocks.items():
            self.kept.write(self._name_of(number), content)
        return blocks

    def _is_whole(self, number: int, content: bytes) -> bool:
        if len(content) != min(self._block_bytes, self.plain.stored_bytes - number * self._block_bytes):
            return False
        records = np.frombuffer(content, np.uint8).reshape(-1, self.plain.chunk_bytes + CRC_BYTES)
        stored = records[:, -CRC_BYTES:].copy().view("<u4")[:, 0]
        return bool((chunk_checksums(records, self.plain.chunk_bytes, records.shape[1]) == stored).all())

    def _verify_once(self, version: str) -> None:
        """Another program has copied it here, so it might be the shard of another version of the case."""
        mark = f"{self.name}-verified-{digest([self.key, version])[:16]}"
        with _traffic.verifying[mark]:
            if mark not in _traffic.verified and not self.kept.has(mark):
                verify_shard(self.key.split("/c/0")[0].rpartition("/")[2], self.plain)
                self.kept.write(mark, b"")
            _traffic.verified.add(mark)


class _Traffic:
    """This process's requests."""

    def __init__(self) -> None:
        self.start_anew()

    def start_anew(self) -> None:
        self.lock, self.pool = threading.Lock(), ThreadPoolExecutor(REQUESTS_AT_ONCE, "domino-fetch")
        self.expected: OrderedDict[str, Future[dict[int, bytes]]] = OrderedDict()  # by block
        self.verifying: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.verified: set[str] = set()

    def is_under_way(self, block: str) -> bool:
        """Or has arrived. One that failed before anyone waited for it is sent again."""
        request = self.expected.get(block)
        return request is not None and not (request.done() and request.exception())

    def claim(self, block: str) -> "Future[dict[int, bytes]] | None":
        with self.lock:
            return self.expected.pop(block) if self.is_under_way(block) else None


def _scatter(content: bytes | memoryview, targets: Buffers) -> int:
    source, done = np.frombuffer(content, np.uint8), 0
    origin = source.ctypes.data
    for address, length in targets.table.tolist():
        length = min(length, len(source) - done)
        ctypes.memmove(address, origin + done, length)
        done += length
    return done


_traffic = _Traffic()
os.register_at_fork(after_in_child=_traffic.start_anew)
