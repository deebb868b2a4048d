"""Requests to an object store: retried, and with errors that name the cause and hold no secret."""

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from domino_pipe.errors import ConfigError, DataError
from domino_pipe.runtime.quota import Quota
from domino_pipe.runtime.waiting import announced_if_long

SCHEMES = ("s3", "gs", "az")
_TAG = "checksum"  # an attribute of an object
_ATTEMPTS = 4  # for a reply that breaks off. obstore itself retries throttling, timeouts and lost connections.
_RETRIES: Any = {
    "max_retries": 8,
    "retry_timeout": timedelta(minutes=3),
    "backoff": {"init_backoff": timedelta(milliseconds=50), "max_backoff": timedelta(seconds=5), "base": 3},
}
_SILENT_SECONDS = 20.0  # before a line says that a request is slow
_TIMEOUTS = {"timeout": "15m", "read_timeout": "60s"}
# obstore's read_timeout also runs while a body is being sent, so a large upload has none. In this time a part gets
# through at 1 kB/s, which leaves the limit to a server that keeps the connection open and never answers.
_UPLOAD_TIMEOUTS = {"timeout": "3h"}
_SMALL_BYTES, _PART_BYTES, _MOST_PARTS = 1 << 15, 1 << 23, 10_000
_PARTS_OF_A_FILE, _PARTS_IN_FLIGHT = 4, 8  # at once; the second for the whole process
_BROKEN_OFF = r"kind: (Body|Decode)|response body|the reply is short|invalid (list|multipart) response"
_KEY_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_KEYS = "For S3, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket."
_OTHER_REGION = "the bucket lies in another region. Set AWS_REGION to its own."
_CAUSES = (  # of a failure in which the server gave no status
    ("redirect", _OTHER_REGION),
    ("root_certificate", "the file that AWS_CA_BUNDLE names holds no certificate. Point it at a PEM file."),
    (
        "InvalidCertificate",
        "the server's certificate is not trusted, has expired, or is for another name. If your own authority signed "
        "it, point AWS_CA_BUNDLE at that authority's PEM file.",
    ),
    ("(?i)credential|missing.*key", f"access was refused (no usable keys). Check the keys. {_KEYS}"),
    (
        "non-partial",
        "the server does not answer ranged requests as S3 does. Use another, or copy the store to a disk.",
    ),
    (
        "kind: Timeout",
        "the server does not answer in time. Check it, the network and AWS_ENDPOINT_URL, and run again; nothing "
        "saved is lost.",
    ),
    (
        f"Error performing|{_BROKEN_OFF}",
        "the server cannot be reached, or keeps breaking off. Check the network and AWS_ENDPOINT_URL, and run again; "
        "nothing saved is lost.",
    ),
    ("", "the address or a setting of this store is not understood. Check it, and the variables that name its keys."),
)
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
            import tenacity
        except ImportError:
            raise ConfigError(
                f"{address}: an object store needs the extra `s3`. Run `pip install '.[s3]'` in a clone."
            ) from None
        self._address, self._library = address, obstore
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_broke_off),
            stop=tenacity.stop_after_attempt(_ATTEMPTS) | tenacity.stop_after_delay(_RETRIES["retry_timeout"]),
            wait=tenacity.wait_exponential(0.1),
            reraise=True,
        )
        looks_up_keys = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "true"
        if address.startswith("s3") and not looks_up_keys and not any(map(os.environ.get, _KEY_VARIABLES)):
            raise ConfigError(f"{address}: no keys are set. {_KEYS}")
        options = _connection_options()

        def connect(timeouts: dict[str, str]) -> Any:
            settings: Any = options | timeouts
            return self._send(lambda: obstore.store.from_url(address, client_options=settings, retry_config=_RETRIES))

        self._store = connect(_TIMEOUTS)
        self._upload_store = functools.cache(lambda: connect(_UPLOAD_TIMEOUTS))

    def folders(self, folder: str | None = None) -> list[str]:
        """The names of the folders in a folder."""
        found = self._send(lambda: self._library.list_with_delimiter(self._store, folder))
        return [path.rstrip("/").rpartition("/")[2] for path in found["common_prefixes"]]

    def objects(self, folder: str) -> dict[str, Any]:
        """obstore's `ObjectMeta` of each object below a folder, by its key within the folder."""
        found = self._send(lambda: self._library.list(self._store, folder).collect())
        return {entry["path"][len(folder) + 1 :]: entry for entry in found}

    def get(self, key: str, span: tuple[int, int] | None = None) -> Reply | None:
        """An object, or a span of its bytes. None if there is no such object, or it ends before the span."""

        def get() -> Reply | None:
            try:
                result = self._library.get(self._store, key, options={"range": span} if span else None)
            except FileNotFoundError:
                return None
            except self._library.exceptions.BaseError as error:
                if "status code: 416" in str(error):
                    return None
                raise
            facts, attributes, (start, stop) = result.meta, result.attributes, result.range
            content = result.bytes().to_bytes()
            if len(content) != stop - start:
                raise ConnectionError("the reply is short")
            tags = [value for name, value in attributes.items() if name.lower() == _TAG]
            return Reply(content, facts["size"], facts["e_tag"] or str(facts["last_modified"]), next(iter(tags), None))

        return self._send(get)

    def put(self, key: str, file: Path, tag: str | None = None) -> None:
        size, attributes = file.stat().st_size, {_TAG: tag} if tag else None
        part_bytes = max(_PART_BYTES, -(-size // _MOST_PARTS))
        at_once = min(size // part_bytes + 1, _PARTS_OF_A_FILE)
        store = self._store if size <= _SMALL_BYTES else self._upload_store()
        put = functools.partial(
            self._library.put, attributes=attributes, chunk_size=part_bytes, max_concurrency=at_once
        )
        with _parts.reserved(0 if size <= _SMALL_BYTES else at_once):
            self._send(lambda: put(store, key, file))

    def put_bytes(self, key: str, content: bytes) -> None:
        """For a small object, which must not wait behind the large ones."""
        self._send(lambda: self._library.put(self._store, key, content))

    def delete(self, key: str) -> None:
        def delete() -> None:
            with contextlib.suppress(FileNotFoundError):
                self._library.delete(self._store, key)

        self._send(delete)

    def _send(self, request: Callable[[], Result]) -> Result:
        slow = f"{self._address}: still waiting for a request. The network is slow, or the server does not answer."
        try:
            with announced_if_long(slow, _SILENT_SECONDS):
                return self._retrying(request)
        except (self._library.exceptions.BaseError, OSError, ValueError) as error:
            text = _without_names(str(error))
        # The library's text may quote a signature or a token, so it is neither shown nor chained.
        raise DataError(f"{self._address}: {_cause(text)}")


def _broke_off(error: BaseException) -> bool:
    text = _without_names(str(error))
    return bool(re.search(_BROKEN_OFF, text)) and "status code" not in text


def _connection_options() -> dict[str, str | bytes]:
    """What AWS's own tools take from the environment, and obstore does not."""
    options: dict[str, str | bytes] = {}
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
    if endpoint.lower().startswith("http://"):
        options["allow_http"] = "true"
    if bundle := os.environ.get("AWS_CA_BUNDLE"):
        try:
            options["root_certificate"] = Path(bundle).expanduser().read_bytes()
        except OSError as error:
            raise ConfigError(
                f"AWS_CA_BUNDLE: {bundle} cannot be read ({error.strerror}). Point it at a PEM file, or unset it."
            ) from None
    return options


def _without_names(text: str) -> str:
    """An error's text without addresses and paths, so that a folder called `redirect` is not taken for a cause."""
    text = re.sub(r"https?://[^/\s]+/latest/api/token", "credentials", text)  # the machine's own role was asked for
    return re.sub(r'https?://\S+|(?<=location ).*?(?= not found| already exists|: )|(?<=path )\S+|path: ".*"', "", text)


def _cause(text: str) -> str:
    if status := re.search(r"status code: (\d{3})", text):
        code = re.search(r"<Code>([A-Za-z]{1,40})</Code>", text)
        return _cause_of_answer(f"{status[1]} {code[1]}" if code else status[1])
    return next(cause for pattern, cause in _CAUSES if re.search(pattern, text))


def _cause_of_answer(answer: str) -> str:
    if re.search("301|AuthorizationHeaderMalformed", answer):
        return _OTHER_REGION
    if re.search("404|NoSuchBucket|ContainerNotFound", answer) and "NoSuchUpload" not in answer:
        return f"there is no such bucket ({answer}). Check its name, or make it first."
    if "RequestTimeTooSkewed" in answer:
        return f"this machine's clock differs too much from the server's ({answer}). Set the clock."
    if re.search("40[13]|Token", answer):
        return f"access was refused ({answer}). Check the keys, and what they allow. {_KEYS}"
    if re.match("5|408|429", answer) or re.search("RequestTimeout|NoSuchUpload", answer):
        return f"the server keeps answering {answer}. Try again later; nothing saved is lost."
    return f"the server refuses the request ({answer}). Check the bucket's settings and AWS_ENDPOINT_URL."


_buckets: dict[str, Bucket] = {}
_lock, _needs_relay = threading.Lock(), False
_parts = Quota(_PARTS_IN_FLIGHT)


def bucket_at(address: str) -> Bucket:
    """This process's connection to the address. Its settings are read once, and again after `forget_buckets`."""
    with _lock:
        if address not in _buckets:
            from domino_pipe.store.remote.relay import relayed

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
