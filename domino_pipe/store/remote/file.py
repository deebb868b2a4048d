"""A shard in a bucket, read by ranged requests: directly, or in blocks that are prefetched and cached."""

import dataclasses
import io
import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from domino_pipe.store.bytes import CRC_BYTES, ChangedFile, Read, broken_chunks, damaged
from domino_pipe.store.chunks import ChunkedArray
from domino_pipe.store.description import digest
from domino_pipe.store.remote.block_cache import BlockCache
from domino_pipe.store.remote.buckets import Reply, bucket_at
from domino_pipe.store.shards import verify_shard

REQUESTS_AT_ONCE = 32
_BLOCK_BYTES, _BLOCKS_A_REQUEST = 1 << 18, 16
_MOST_PREFETCHED = 1024  # blocks that wait in memory for their reader


@dataclass(frozen=True)
class RemoteFile:
    """A ByteFile that can only be read, and of which each read is a request.

    `tag` is its array's checksum. `prepare` gives the object the same, so each reply shows whose bytes it holds.
    """

    address: str
    key: str
    length: int
    tag: str | None

    @property
    def path(self) -> str:
        return f"{self.address}/{self.key}"

    def reply(self, start: int, stop: int) -> Reply:
        reply = bucket_at(self.address).get(self.key, (start, stop))
        if reply is None or reply.size != self.length or (reply.tag and self.tag and reply.tag != self.tag):
            raise damaged(self.path, "the object is missing, cut short, or was replaced", ChangedFile)
        return reply

    def read(self, reads: Sequence[Read]) -> None:
        ranges = [(offset, offset + sum(map(len, buffers))) for offset, buffers in reads]
        for stream, (_, buffers) in zip(self._streams(ranges), reads, strict=True):
            for buffer in buffers:
                stream.readinto(buffer)

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """There is no place to keep the bytes."""

    def write(self, offset: int, buffers: Sequence[bytes | memoryview]) -> None:
        raise PermissionError(f"{self.path} is written whole, or not at all")

    def _streams(self, ranges: list[tuple[int, int]]) -> Iterator[io.BytesIO]:
        """For each range, a stream that stands at its start."""
        return (io.BytesIO(self.reply(start, stop).content) for start, stop in ranges)


@dataclass(frozen=True)
class CachedRemoteFile(RemoteFile):
    """The chunks of the array `direct`, read in blocks of whole chunks. `name` begins the names of the blocks."""

    direct: ChunkedArray
    cache: BlockCache
    name: str

    @classmethod
    def under(cls, direct: ChunkedArray, cache: BlockCache, fingerprint: str) -> ChunkedArray:
        """An array whose file is a RemoteFile, with a cached file in its place."""
        file: Any = direct.file
        name = f"{fingerprint[:24]}-{digest([direct.checksum, direct.chunk_bytes])[:16]}"
        return dataclasses.replace(direct, file=cls(file.address, file.key, file.length, file.tag, direct, cache, name))

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        self._request([number for number in self._blocks(ranges) if not self.cache.has(self._name_of(number))])

    @property
    def _block_bytes(self) -> int:
        stride = self.direct.chunk_bytes + CRC_BYTES
        return stride * max(_BLOCK_BYTES // stride, 1)

    def _blocks(self, ranges: Iterable[tuple[int, int]]) -> list[int]:
        """The numbers of the blocks that hold those bytes, rising."""
        size = self._block_bytes
        return sorted({number for start, stop in ranges for number in range(start // size, -(-stop // size))})

    def _name_of(self, number: int) -> str:
        return f"{self.name}-{number}"

    def _streams(self, ranges: list[tuple[int, int]]) -> Iterator[io.BytesIO]:
        names = {number: self._name_of(number) for number in self._blocks(ranges)}
        blocks = {number: self.cache.read(name) for number, name in names.items() if not _traffic.is_under_way(name)}
        absent = [number for number in names if not self._is_whole(number, blocks.get(number, b""))]
        for number, request in self._request(absent).items():
            blocks[number] = request.result()[number]
            with _traffic.lock:
                _traffic.requests.pop(names[number], None)
        for start, stop in ranges:
            stream = io.BytesIO(b"".join(blocks[number] for number in self._blocks([(start, stop)])))
            stream.seek(start % self._block_bytes)
            yield stream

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
                _traffic.requests.update(dict.fromkeys(map(self._name_of, run), request))
            requests = {number: _traffic.requests[self._name_of(number)] for number in numbers}
            while len(_traffic.requests) > _MOST_PREFETCHED:
                _traffic.requests.popitem(last=False)
        return requests

    def _fetch(self, run: list[int]) -> dict[int, bytes]:
        size = self._block_bytes
        for _ in range(2):  # the first reply may have been damaged in transit
            reply = self.reply(run[0] * size, min((run[-1] + 1) * size, self.direct.stored_bytes))
            blocks = {number: reply.content[place * size : (place + 1) * size] for place, number in enumerate(run)}
            if all(self._is_whole(number, content) for number, content in blocks.items()):
                break
        else:
            raise damaged(self.path, "a chunk fails its checksum")
        if reply.tag is None:
            self._verify_once(reply.version)
        for number, content in blocks.items():
            self.cache.write(self._name_of(number), content)
        return blocks

    def _is_whole(self, number: int, content: bytes) -> bool:
        if len(content) != min(self._block_bytes, self.direct.stored_bytes - number * self._block_bytes):
            return False
        records = np.frombuffer(content, np.uint8).reshape(-1, self.direct.chunk_bytes + CRC_BYTES)
        return not broken_chunks(records[:, :-CRC_BYTES], records[:, -CRC_BYTES:])

    def _verify_once(self, version: str) -> None:
        """A shard with no tag was uploaded by another program, and might belong to another version of the case."""
        mark = f"{self.name}-verified-{digest([self.key, version])[:16]}"
        with _traffic.verifying[mark]:
            if mark not in _traffic.verified and not self.cache.has(mark):
                verify_shard(self.direct)
                self.cache.write(mark, b"")
            _traffic.verified.add(mark)


class _Traffic:
    """This process's requests. A forked child starts with none."""

    def __init__(self) -> None:
        self.start_anew()

    def start_anew(self) -> None:
        self.lock, self.pool = threading.Lock(), ThreadPoolExecutor(REQUESTS_AT_ONCE, "domino-fetch")
        self.requests: OrderedDict[str, Future[dict[int, bytes]]] = OrderedDict()  # by block
        self.verifying: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.verified: set[str] = set()

    def is_under_way(self, block: str) -> bool:
        """Also true if it has arrived and waits for its reader. False if its request failed, so that it is resent."""
        request = self.requests.get(block)
        return request is not None and not (request.done() and request.exception())


_traffic = _Traffic()
os.register_at_fork(after_in_child=_traffic.start_anew)
