"""Chunked arrays through the Bytes contract: on a disk, in a bucket, and in the block cache."""

import dataclasses
import os
import pickle
import uuid

import google_crc32c
import numpy as np
import pytest

from domino_pipe.store.bytes import DamagedFile
from domino_pipe.store.chunks import ChunkedArray
from domino_pipe.store.local import LocalFile
from domino_pipe.store.remote.block_cache import BlockCache
from domino_pipe.store.remote.buckets import bucket_at
from domino_pipe.store.remote.file import CachedRemoteFile, RemoteFile

ROWS = np.random.default_rng(0).random((4203, 3), np.float32)  # more chunks than one system call takes
STRIDE = 7 * 3 * 4 + 4
SPANS = [(0, 4203), (3, 5), (6, 8), (7, 14), (14, 14), (4190, 4203), (4, 4100)]


def written(path):
    array = ChunkedArray(LocalFile(str(path)), ROWS.shape, ROWS.dtype, 7)
    array.write(0, ROWS)
    return array


def uploaded(array, path, cache=None):
    address = f"s3://bucket/{uuid.uuid4().hex}"
    bucket_at(address).put("shard", path, "tag")
    direct = dataclasses.replace(array, file=RemoteFile(address, "shard", path.stat().st_size, "tag"))
    return direct if cache is None else CachedRemoteFile.under(direct, BlockCache(cache, 1e9), uuid.uuid4().hex)


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.fixture(params=["disk", "bucket", "block cache"])
def placed(request, tmp_path):
    """Gives the array of a local file as it is read from that place."""
    if request.param == "disk":
        return lambda array: array
    request.getfixturevalue("proxy")
    return lambda array: uploaded(array, tmp_path / "shard", tmp_path if request.param == "block cache" else None)


def test_a_file_holds_each_chunk_and_its_crc_even_if_the_system_writes_a_little_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(
        os, "pwritev", lambda file, buffers, offset: os.pwrite(file, b"".join(buffers[:3])[:99], offset)
    )
    written(tmp_path / "shard")
    chunks = [ROWS[first : first + 7].tobytes().ljust(STRIDE - 4, b"\0") for first in range(0, len(ROWS), 7)]
    expected = b"".join(chunk + google_crc32c.value(chunk).to_bytes(4, "little") for chunk in chunks)
    assert (tmp_path / "shard").read_bytes() == expected


def test_any_rows_are_read_back_also_by_a_pickled_copy(tmp_path, placed):
    array = pickle.loads(pickle.dumps(placed(written(tmp_path / "shard"))))
    array.prefetch(SPANS[1:3])
    for (start, stop), rows in zip(SPANS, array.read(SPANS), strict=True):
        target = np.zeros_like(rows)
        array.read_into(target, start)
        np.testing.assert_array_equal([rows, target], [ROWS[start:stop]] * 2)


@pytest.mark.parametrize("place", [550 * STRIDE, 551 * STRIDE - 1], ids=["in a chunk", "in its checksum"])
def test_one_wrong_bit_is_refused(tmp_path, placed, place):
    array = written(tmp_path / "shard")
    (tmp_path / "shard").write_bytes(flipped((tmp_path / "shard").read_bytes(), place))
    with pytest.raises(DamagedFile, match="fails its checksum"):
        placed(array)[:]


def test_only_the_chunks_that_a_short_file_lacks_are_repaired(tmp_path):
    array = written(tmp_path / "shard")
    os.truncate(tmp_path / "shard", 599 * STRIDE + 5)
    with pytest.raises(DamagedFile, match="chunk 599 is cut short"):
        array[:]
    (rows,) = array.read([(0, len(ROWS))], lambda numbers: np.stack([np.full((7, 3), own) for own in numbers]))
    np.testing.assert_array_equal(rows[: 599 * 7], ROWS[: 599 * 7])
    assert rows[599 * 7 :, 0].tolist() == [599] * 7 + [600] * 3


def test_a_block_that_is_damaged_in_transit_or_in_the_cache_is_fetched_again(tmp_path, proxy, monkeypatch):
    def damaged_at_first(file, start, stop):
        replies.append(reply(file, start, stop))
        return replies[-1] if len(replies) > 1 else replies[0]._replace(content=flipped(replies[0].content, 9))

    replies, reply = [], RemoteFile.reply
    monkeypatch.setattr(RemoteFile, "reply", damaged_at_first)
    array = uploaded(written(tmp_path / "shard"), tmp_path / "shard", tmp_path)
    np.testing.assert_array_equal([array[:], array[:]], [ROWS] * 2)
    assert len(replies) == 2
    (block,) = (tmp_path / "fetched").iterdir()
    block.write_bytes(flipped(block.read_bytes(), 9))
    np.testing.assert_array_equal([array[:], array[:]], [ROWS] * 2)
    assert len(replies) == 3
