"""A store on an S3 server on loopback, behind a proxy that makes faults."""

import itertools
import shutil
import traceback
import uuid

import pytest
import torch

import domino_pipe as dp
from benchmarks.bucket_kills import objects
from benchmarks.kills import files
from benchmarks.loopback import KEY, SECRET
from domino_pipe.store import buckets
from domino_pipe.store.buckets import bucket_at
from domino_pipe.store.groups import verify
from domino_pipe.store.stores import store_at
from tests.helpers import TINY, assert_same, command, copy_runs, metrics_of, small_config, weights_of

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
    printed, settings = "", ["--config", "demo", *TINY, "model.name=stencil", "train.steps=4"]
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
    verify(store_at(store).groups()["run_1"].case())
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
