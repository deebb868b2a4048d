"""Expect a second job: the commands that write a store, its cache, or a config."""

import shutil
import types
import uuid

import pytest

from benchmarks.bucket_kills import objects
from benchmarks.kills import files
from domino_pipe.store.groups import verify
from domino_pipe.store.stores import store_at
from tests.helpers import TINY, command, copy_runs, seeds
from tests.jobs.racing import Job, finish, race
from tests.shapes import curated_case, write_cases

# Each job's raw.seed; whether they overwrite; whether the store holds the cases already, with seed 0.
KINDS = [((1, 1), True, True), ((1, 1), False, False), ((1, 2), True, True), ((1, 2), False, False)]


def prepare(raw, store, seed, overwrites=False):
    return ["prepare", raw, store, "--config", "demo", f"raw.overwrite={overwrites}", f"raw.seed={seed}"]


def prepared_alone(folder, names):
    raw, stores = copy_runs(folder / "raw", *names), [folder / f"seed_{seed}" for seed in range(3)]
    command(*prepare(raw, stores[0], 0))
    seconds = min(finish(prepare(raw, stores[seed], seed)) for seed in (1, 2))
    return types.SimpleNamespace(raw=raw, names=names, stores=stores, seconds=seconds)


@pytest.fixture(scope="module")
def on_a_disk(tmp_path_factory):
    return prepared_alone(tmp_path_factory.mktemp("disk"), ["run_1", "run_2", "run_10"])


@pytest.fixture(scope="module")
def in_a_bucket(tmp_path_factory, server):
    alone = prepared_alone(tmp_path_factory.mktemp("bucket"), ["run_10"])
    alone.seconds = 1.5 * finish(prepare(alone.raw, "s3://bucket/alone", 0))  # a replacement goes up twice
    return alone


def seeds_in(target, alone):
    """The raw.seed of each case that a reader would find, all of whose bytes must be those of a job that ran alone."""
    store, found = store_at(target), []
    for name in filter(store.holds, alone.names):
        case = store.whole_case(name)
        verify(case)
        found.append(case.info.provenance["recipe"]["seed"])
        assert case.fingerprint == store_at(alone.stores[found[-1]]).whole_case(name).fingerprint
    return found


def check_two_prepares(alone, target, content_of, seed, renames=0):
    own_seeds, overwrites, is_filled = KINDS[seed % len(KINDS)]
    if is_filled:
        command(*prepare(alone.raw, target, 0))
    jobs = (prepare(alone.raw, target, own, overwrites) for own in own_seeds)
    spared, killed = race(*jobs, alone.seconds, seed, renames)
    if renames:  # a case that the kill left set aside is put back by the next job, even by one for another case
        with store_at(target).in_use([]):
            pass
    spared_seed, killed_seed = (int(ending.words[-1][-1]) for ending in (spared, killed))
    found, differ = seeds_in(target, alone), spared_seed != killed_seed
    for ending in (spared, killed):
        came_second = not overwrites and "raw.seed changed" in ending.printed
        assert (
            ending.is_done or (ending is killed and killed.is_killed) or (differ and (ending.is_refused or came_second))
        )
    if is_filled or spared.is_done or killed.is_done:
        assert len(found) == len(alone.names)
    if spared.is_done:  # only a job that overwrites, and came after it, may have changed its work
        assert set(found) <= ({spared_seed, killed_seed} if overwrites else {spared_seed})
    if not killed.is_killed:
        assert len(set(found)) == 1
    finish(prepare(alone.raw, target, killed_seed, overwrites or differ))
    assert content_of(target) == files(alone.stores[killed_seed])


@pytest.mark.parametrize("seed", seeds(4))
def test_prepare_on_a_disk(on_a_disk, tmp_path, seed):
    check_two_prepares(on_a_disk, tmp_path / "cases", files, seed, renames=6)


@pytest.mark.parametrize("seed", seeds())
def test_prepare_in_a_bucket(in_a_bucket, proxy, seed):
    check_two_prepares(in_a_bucket, f"s3://bucket/{uuid.uuid4().hex}", objects, seed)


@pytest.fixture(scope="module")
def filled_alone(tmp_path_factory):
    cases = write_cases(tmp_path_factory.mktemp("cache") / "cases", a=curated_case(0), b=curated_case(1))
    words, cache = ["cache", cases, *TINY], cases.with_suffix(".cache")
    command(*words)
    shutil.rmtree(cache)
    seconds = finish(words)
    return types.SimpleNamespace(words=words, cache=cache, content=files(cache), seconds=seconds)


@pytest.mark.parametrize("seed", seeds(2))
def test_cache(filled_alone, seed):
    alone = filled_alone
    shutil.rmtree(alone.cache)
    other = [*alone.words, "--max-gb", 0, "--prune"] if seed % 2 else alone.words
    spared, killed = race(alone.words, other, alone.seconds, seed, renames=10)
    assert spared.is_done and (killed.is_done or killed.is_killed)
    if not seed % 2:
        assert alone.content.items() <= files(alone.cache).items()
    finish(alone.words)
    finish([*alone.words, "--prune"])  # what the killed job left
    found = files(alone.cache)
    # A search tree that was evicted is not built again once all that it serves is there.
    assert found.items() <= alone.content.items()
    assert all(path.name.startswith("tree-") and seed % 2 for path in alone.content.keys() - found.keys())


@pytest.fixture(scope="module")
def drafted_alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drafts")
    raw, texts = copy_runs(folder / "raw", "run_10"), {}
    command("inspect", raw)
    for seed in (1, 2):
        seconds = finish(["inspect", raw, "--write-config", folder / "config.yaml", f"raw.seed={seed}"])
        texts[f"raw.seed={seed}"] = (folder / "config.yaml").read_text()
    return types.SimpleNamespace(raw=raw, texts=texts, seconds=seconds)


@pytest.mark.parametrize("seed", seeds())
def test_inspect_writes_a_config(drafted_alone, tmp_path, seed):
    alone, path = drafted_alone, tmp_path / "config.yaml"
    jobs = (["inspect", alone.raw, "--write-config", path, override] for override in alone.texts)
    spared, killed = race(*jobs, alone.seconds, seed, renames=1)
    assert spared.is_done and (killed.is_done or killed.is_killed)
    assert len(set(alone.texts.values())) == 2 and path.read_text() in alone.texts.values()
    assert Job(killed.words).wait().is_done and path.read_text() == alone.texts[killed.words[-1]]
