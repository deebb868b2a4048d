"""Requests to an object store: retried, and with errors that name the cause and hold no secret."""

import contextlib
import functools
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from domino_pipe.errors import ConfigError, DataError

SCHEMES = ("s3", "gs", "az")
_TAG = "checksum"  # an attribute of an object
_ATTEMPTS = 4  # for a reply that breaks off. obstore itself retries throttling, timeouts and lost connections.
_RETRIES: Any = {
    "max_retries": 8,
    "retry_timeout": timedelta(minutes=3),
    "backoff": {"init_backoff": timedelta(milliseconds=50), "max_backoff": timedelta(seconds=5), "base": 3},
}
_TIMEOUTS = {"timeout": "15m", "read_timeout": "60s"}  # a part of an upload may be slow, as long as it moves
_PART_BYTES = 1 << 24
_KEY_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_KEYS = "For S3, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket."
Result = TypeVar("Result")


class Reply(NamedTuple):
    content: bytes
    size: int  # of the whole object
    version: str
    tag: str | None


class Bucket:
    """The objects under one address, by keys relative to it. Threads may share it."""

    def __init__(self, address: str) -> None:
        try:
            import obstore
        except ImportError:
            raise ConfigError(
                f"{address}: an object store needs the extra `s3`. Run `pip install '.[s3]'` in a clone."
            ) from None
        self._address, self._library = address, obstore
        looks_up_keys = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "true"
        if address.startswith("s3") and not looks_up_keys and not any(map(os.environ.get, _KEY_VARIABLES)):
            raise ConfigError(f"{address}: no keys are set. {_KEYS}")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
        options: Any = _TIMEOUTS | ({"allow_http": "true"} if endpoint.lower().startswith("http://") else {})
        self._store = self._asked(
            lambda: obstore.store.from_url(address, client_options=options, retry_config=_RETRIES)
        )

    def listing(self, folder: str = "") -> tuple[list[str], list[str]]:
        """The names of the folders and of the objects in a folder."""
        found = self._asked(lambda: self._library.list_with_delimiter(self._store, folder or None))
        paths = found["common_prefixes"], [entry["path"] for entry in found["objects"]]
        folders, objects = ([path.rstrip("/").rpartition("/")[2] for path in own] for own in paths)
        return folders, objects

    def sizes(self, folder: str) -> dict[str, int]:
        """Of all objects below a folder, by their keys within it."""
        return {key: entry["size"] for key, entry in self._below(folder).items()}

    def times(self, folder: str) -> dict[str, float]:
        """When each object below a folder was written."""
        return {key: entry["last_modified"].timestamp() for key, entry in self._below(folder).items()}

    def get(self, key: str, span: tuple[int, int] | None = None) -> Reply | None:
        """An object, or a span of its bytes. None if there is no such object."""

        def get() -> Reply | None:
            try:
                result = self._library.get(self._store, key, options={"range": span} if span else None)
            except FileNotFoundError:
                return None
            facts, attributes, (start, stop) = result.meta, result.attributes, result.range
            content = result.bytes().to_bytes()
            if len(content) != stop - start:
                raise ConnectionError("the body is short")
            tags = [value for name, value in attributes.items() if name.lower() == _TAG]
            return Reply(content, facts["size"], facts["e_tag"] or str(facts["last_modified"]), next(iter(tags), None))

        return self._asked(get)

    def put(self, key: str, file: Path, tag: str | None = None) -> None:
        attributes = {_TAG: tag} if tag else None
        put = functools.partial(self._library.put, attributes=attributes, chunk_size=_PART_BYTES, max_concurrency=4)
        self._asked(lambda: put(self._store, key, file))

    def put_bytes(self, key: str, content: bytes) -> None:
        """For a small object, which must not wait behind the large ones."""
        self._asked(lambda: self._library.put(self._store, key, content))

    def delete(self, key: str) -> None:
        def delete() -> None:
            with contextlib.suppress(FileNotFoundError):
                self._library.delete(self._store, key)

        self._asked(delete)

    def _below(self, folder: str) -> dict[str, Any]:
        found = self._asked(lambda: self._library.list(self._store, folder).collect())
        return {entry["path"][len(folder) + 1 :]: entry for entry in found}

    def _asked(self, request: Callable[[], Result]) -> Result:
        for attempt in range(_ATTEMPTS):
            try:
                return request()
            except (self._library.exceptions.BaseError, OSError, ValueError) as error:
                text = str(error)
            if not re.search(r"body|EOF|invalid (list|multipart) response", text) or "status code" in text:
                break
            time.sleep(0.1 * 2**attempt)
        # The library's text may quote a signature or a token, so it is neither shown nor chained.
        raise DataError(f"{self._address}: {_cause(text)}")


def _cause(text: str) -> str:
    status, code = re.search(r"status code: (\d{3})", text), re.search(r"<Code>([A-Za-z]{1,40})</Code>", text)
    answer = " ".join(found[1] for found in (status, code) if found)
    if "redirect" in text or re.search("301|AuthorizationHeaderMalformed", answer):
        return "the bucket lies in another region. Set AWS_REGION to its own."
    if re.search("404|NoSuchBucket|ContainerNotFound", answer):
        return f"there is no such bucket ({answer}). Check its name, or make it first."
    if re.search("40[13]|Token", answer) or re.search(r"(?i)credential|missing.*key|api/token", text):
        return f"access was refused ({answer or 'no usable keys'}). Check the keys, and what they allow. {_KEYS}"
    if "non-partial" in text:
        return "the server does not answer ranged requests as S3 does. Use another, or copy the store to a disk."
    if status:
        return f"the server keeps answering {answer}. Try again later; nothing saved is lost."
    if re.search(r"(?i)error performing|body|timed out", text):
        return (
            "the server cannot be reached, or keeps breaking off. Check the network and AWS_ENDPOINT_URL, and run "
            "again; nothing saved is lost."
        )
    return "the address or a setting of this store is not understood. Check it, and the variables that name its keys."


_buckets: dict[str, Bucket] = {}
_lock, _needs_relay = threading.Lock(), False


def bucket_at(address: str) -> Bucket:
    """This process's own. The settings are read once, and again by `forget_buckets`."""
    with _lock:
        if address not in _buckets:
            from domino_pipe.store.relay import relayed

            _buckets[address] = relayed(Bucket, address) if _needs_relay else Bucket(address)
        return _buckets[address]


def forget_buckets() -> None:
    """So that keys which have changed since take effect."""
    with _lock:
        _buckets.clear()


def _after_fork() -> None:
    """obstore's threads are gone in a forked child, as in a DataLoader's worker, and it would wait for them."""
    global _buckets, _inherited, _lock, _needs_relay
    _inherited = _inherited, _buckets  # kept, since closing them would wait too
    _buckets, _lock, _needs_relay = {}, threading.Lock(), "obstore" in sys.modules


_inherited: object = None
os.register_at_fork(after_in_child=_after_fork)
