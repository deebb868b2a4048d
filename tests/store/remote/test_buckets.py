"""A store on an S3 server on loopback, behind a proxy that makes faults."""

import datetime
import http.server
import ipaddress
import itertools
import random
import shutil
import ssl
import threading
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import obstore
import pytest
import torch
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import domino_pipe as dp
from benchmarks.bucket_kills import objects
from benchmarks.kills import files
from benchmarks.loopback import KEY, SECRET
from domino_pipe.store.bytes import ChangedFile
from domino_pipe.store.groups import verify
from domino_pipe.store.remote import buckets
from domino_pipe.store.remote.buckets import bucket_at
from domino_pipe.store.remote.file import RemoteFile
from domino_pipe.store.stores import store_at
from tests.helpers import TINY, assert_same, command, copy_runs, metrics_of, seeds, small_config, weights_of
from tests.thresholds.lowering import in_pieces

NAMES = ("run_1", "run_2")


@pytest.fixture(scope="module")
def twins(server, tmp_path_factory):
    """The same cases on a disk and in the bucket."""
    folder = tmp_path_factory.mktemp("twins")
    raw = copy_runs(folder / "raw", *NAMES)
    for store in (folder / "cases", "s3://bucket/cases"):
        command("prepare", raw, store, "--config", "demo")
    return folder / "cases", "s3://bucket/cases"


def dataset(store, **changes):
    return dp.DoMINODataset(store, small_config(surface_box=None, volume_box=None, **changes))


def test_a_bucket_holds_the_bytes_and_gives_the_samples_of_a_disk(twins, proxy):
    assert objects(twins[1]) == files(twins[0])
    local, remote = map(dataset, twins)
    for index, epoch in itertools.product(range(2), range(2)):
        assert_same(local.sample(index, epoch), remote.sample(index, epoch))
    proxy.requests.clear()
    assert_same(local.sample(1, 5), remote.sample(1, 5))
    assert not proxy.requests  # all that it needs was kept
    assert "2 were already done" in command("prepare", twins[0].parent / "raw", twins[1], "--config", "demo")


def test_a_sample_takes_a_few_requests_and_what_is_kept_is_bounded(twins, proxy, tmp_path):
    data = dataset(twins[1], fetched_gb=0)
    data.sample(0)
    proxy.requests.clear()
    data.sample(0, 1)
    assert 0 < len(proxy.requests) <= 6
    dataset(twins[1], fetched_gb=2e-4, cache_dir=tmp_path / "small").fill_cache()
    assert 0 < sum(map(len, files(tmp_path / "small/fetched").values())) <= 2e5


def test_commands_give_the_same_and_keep_no_secret(twins, proxy, tmp_path):
    printed, settings = "", ["--config", "demo", *TINY, "train.steps=4"]
    for name, store in zip("ab", twins, strict=True):
        printed += command("cache", store, *settings) + command("train", store, "--out", tmp_path / name, *settings)
        printed += command("evaluate", tmp_path / name, store, "--out", tmp_path / name / "scores", "--no-report")
        printed += command("inspect", store) + command("cache", store, "--size", "--prune")
    assert_same(weights_of(tmp_path / "a"), weights_of(tmp_path / "b"))
    assert metrics_of(tmp_path / "a/scores") == metrics_of(tmp_path / "b/scores")
    everything = b"".join([printed.encode(), *files(tmp_path).values()])
    assert SECRET.encode() not in everything and KEY.encode() not in everything


def test_forked_workers_can_fetch(twins, proxy):
    data = dataset(twins[1], fetched_gb=0)
    data.set_epoch(0)
    expected = [data[0], data[1]]
    loader = torch.utils.data.DataLoader(data, None, num_workers=1, multiprocessing_context="fork", timeout=60)
    for found, own in zip(loader, expected, strict=True):
        assert_same(found, own)


@pytest.mark.parametrize("fault", [(503, "<Error><Code>SlowDown</Code></Error>"), "drop", "cut", "stall"])
def test_passing_faults_are_retried(twins, proxy, monkeypatch, fault):
    monkeypatch.setitem(buckets._TIMEOUTS, "read_timeout", "1s")
    seen = set()

    def at_first(line):
        is_new = line not in seen and len(seen) < (2 if fault == "stall" else 99)
        seen.add(line)
        return fault if is_new else None

    proxy.fault = at_first
    assert_same(dataset(twins[1])[0], dataset(twins[0])[0])
    assert len(seen) > 5


@pytest.mark.parametrize(
    ("address", "answer", "cause"),
    [
        (
            "s3://bucket/cases",
            (403, f"<Error><Code>SignatureDoesNotMatch</Code>{SECRET}</Error>"),
            "access was refused",
        ),
        ("s3://absent/cases", None, "no such bucket"),
        ("s3://bucket/other", None, "holds no cases"),
        (f"s3://{KEY}:{SECRET}@bucket/cases", None, "into the environment"),
    ],
)
def test_errors_name_their_cause_and_no_secret(twins, proxy, address, answer, cause):
    proxy.fault = lambda _: answer
    with pytest.raises(dp.DataError, match=cause) as caught:
        dataset(address)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_absent_keys_are_refused_before_any_request(proxy, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(dp.ConfigError, match="no keys are set"):
        dataset("s3://bucket/cases")


@pytest.mark.parametrize("writes", [3, 45, 75])
@pytest.mark.filterwarnings("ignore:.*no upload is complete")
def test_a_replacement_that_is_cut_short_loses_nothing(twins, proxy, tmp_path, writes):
    raw, store = copy_runs(tmp_path / "raw", "run_1"), f"s3://bucket/{uuid.uuid4().hex}"
    words = ["--config", "demo", "raw.overwrite=true", "raw.seed=1"]
    command("prepare", raw, store, *words[:-1])
    command("prepare", raw, tmp_path / "cases", *words)
    count = itertools.count()
    proxy.fault = lambda line: (403, "") if not line.startswith("GET") and next(count) >= writes else None
    command("prepare", raw, store, *words, status=1)
    proxy.fault = lambda _: None
    verify(store_at(store).cases()["run_1"].open())
    command("prepare", raw, store, *words)
    assert objects(store) == files(tmp_path / "cases")


def test_a_case_that_is_replaced_in_use_is_refused(twins, proxy, tmp_path):
    words = ["prepare", copy_runs(tmp_path / "raw", "run_1"), "s3://bucket/replaced", "--config", "demo"]
    command(*words)
    data = dataset("s3://bucket/replaced", fetched_gb=0)
    data.sample(0)
    command(*words, "raw.overwrite=true", "raw.seed=1")
    with pytest.raises(dp.DataError, match="replaced by other data"):
        data.sample(0, 1)


def test_a_store_that_was_copied_up_is_checked(twins, proxy, tmp_path):
    copy = shutil.copytree(twins[0], tmp_path / "copy")
    command("prepare", twins[0].parent / "raw", tmp_path / "other", "--config", "demo", "raw.seed=1")
    shard = "run_2.zarr/volume_fields/c/0/0"
    (tmp_path / "other" / shard).replace(copy / shard)
    bucket = bucket_at("s3://bucket/copied")
    for key in files(copy):
        bucket.put(key.as_posix(), copy / key)
    data = dataset("s3://bucket/copied")
    assert_same(data.sample(0), dataset(twins[0]).sample(0))
    with pytest.raises(dp.DataError, match="fails its checksum"):
        data.sample(1)


def test_an_object_that_was_replaced_by_a_smaller_one_is_named_so(proxy, tmp_path):
    (tmp_path / "small").write_bytes(b"few bytes")
    bucket_at("s3://bucket/smaller").put("shard", tmp_path / "small")
    with pytest.raises(ChangedFile, match="was replaced"):
        RemoteFile("s3://bucket/smaller", "shard", 1000, None).reply(500, 600)


def test_an_upload_may_take_longer_than_a_silent_server_is_waited_for(proxy, tmp_path, monkeypatch):
    monkeypatch.setitem(buckets._TIMEOUTS, "read_timeout", "100ms")
    (tmp_path / "large").write_bytes(bytes(200_000))
    proxy.requests.clear()
    proxy.delay = 0.4
    buckets.Bucket("s3://bucket/slow").put("large", tmp_path / "large")
    assert proxy.requests == ["PUT /bucket/slow/large HTTP/1.1"]


def test_parts_in_flight_are_capped_for_the_process(proxy, tmp_path, monkeypatch):
    def put(*_, max_concurrency, **__):
        in_flight.append(max_concurrency)
        totals.append(sum(in_flight))
        time.sleep(0.02)
        in_flight.remove(max_concurrency)

    in_flight, totals = [], []
    monkeypatch.setattr(obstore, "put", put)
    monkeypatch.setattr(buckets, "_PART_BYTES", 50_000)
    for parts in range(1, 7):
        (tmp_path / str(parts)).write_bytes(bytes(49_000 * parts))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda file: bucket_at(f"s3://bucket/{file.name}").put("key", file), tmp_path.iterdir()))
    assert len(totals) == 6 and max(totals) <= 8


@pytest.mark.parametrize("folder", ["ahmed_body", "redirect/credentials/EOF"])
def test_a_silent_server_is_named_while_it_is_waited_for(proxy, monkeypatch, caplog, folder):
    monkeypatch.setitem(buckets._TIMEOUTS, "read_timeout", "900ms")
    monkeypatch.setitem(buckets._RETRIES, "max_retries", 0)
    monkeypatch.setattr(buckets, "_SILENT_SECONDS", 0.05)
    proxy.requests.clear()
    proxy.fault = lambda _: "stall"
    with pytest.raises(dp.DataError, match="does not answer in time"):
        dataset(f"s3://bucket/{folder}")
    assert len(proxy.requests) <= 1 and f"{folder}: still waiting" in caplog.text


def write_certificate(path):
    """One for 127.0.0.1 that signs itself, with its key in a file beside it."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    path.write_bytes(builder.add_extension(address, critical=False).sign(key, hashes.SHA256()).public_bytes(pem))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.with_suffix(".key").write_bytes(secret)


def test_a_private_authority_is_trusted_through_its_bundle(proxy, tmp_path, monkeypatch):
    class EmptyBucket(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 19\r\n\r\n<ListBucketResult/>")

    write_certificate(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "ca.key")
    monkeypatch.setitem(buckets._RETRIES, "max_retries", 0)
    causes = {"": "not trusted.*AWS_CA_BUNDLE", "ca.pem": "holds no cases", "ca.key": "no certificate", "no": "be read"}
    monkeypatch.chdir(tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), EmptyBucket) as secure:
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        threading.Thread(target=secure.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{secure.server_port}")
        try:
            for bundle, cause in causes.items():
                monkeypatch.setenv("AWS_CA_BUNDLE", bundle)
                with pytest.raises((dp.DataError, dp.ConfigError), match=cause):
                    dataset("s3://bucket/cases")
        finally:
            secure.shutdown()


@pytest.mark.parametrize("seed", seeds(2))
def test_reads_in_many_blocks_give_what_a_disk_gives(twins, proxy, seed):
    chance, expected = random.Random(seed), dataset(twins[0]).case(0).arrays["surface_fields"]
    rows = slice(*sorted(chance.sample(range(len(expected)), 2))) if seed else slice(None)
    with in_pieces(chance, 500):
        array = dataset(twins[1], fetched_gb=seed % 2).case(0).arrays["surface_fields"]
        np.testing.assert_array_equal([array[rows], array[rows]], [expected[rows]] * 2)


def test_an_upload_of_two_parts(proxy, tmp_path):
    content = np.random.default_rng(0).bytes(buckets._PART_BYTES + 1)
    (tmp_path / "shard").write_bytes(content)
    bucket = buckets.Bucket("s3://bucket/parts")
    bucket.put("shard", tmp_path / "shard", "its checksum")
    reply = bucket.get("shard")
    assert reply.content == content and reply.tag == "its checksum"
    assert any("partNumber=2" in line for line in proxy.requests)
