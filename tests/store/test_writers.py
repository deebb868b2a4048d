"""Several writers in one store, with the order of their steps fixed. tests/jobs/ leaves that order to chance."""

import contextlib
import shutil
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import zarr

from benchmarks.bucket_kills import objects
from benchmarks.kills import files
from domino_pipe.runtime import files as runtime_files
from domino_pipe.runtime import lock
from domino_pipe.store import claims
from domino_pipe.store.groups import CaseWriter
from domino_pipe.store.remote.buckets import bucket_at
from domino_pipe.store.stores import store_at
from tests.helpers import command, copy_runs

NO_SUCH_PROCESS = 2**22 + 1


@pytest.fixture
def raw(tmp_path):
    return copy_runs(tmp_path / "raw", "run_1")


@pytest.fixture
def whole(store):
    return {path: content for path, content in files(store).items() if path.parts[0] == "run_1.zarr"}


@pytest.fixture
def copy(store, tmp_path):
    return shutil.copytree(store / "run_1.zarr", tmp_path / "cases/run_1.zarr")


@pytest.fixture(params=["disk", "bucket"])
def target(request, tmp_path):
    if request.param == "disk":
        return tmp_path / "cases"
    request.getfixturevalue("proxy")
    return f"s3://bucket/{uuid.uuid4().hex}"


def content_of(target):
    return objects(target) if isinstance(target, str) else files(target)


def prepare(raw, target, *overrides, status=0):
    return command("prepare", raw, target, "--config", "demo", *overrides, status=status)


def in_the_middle(monkeypatch, event):
    """Calls `event(folder)` once, when a case's volume is written and the rest is not."""
    finish = CaseWriter.finish

    def interrupted(writer, *arguments):
        monkeypatch.setattr(CaseWriter, "finish", finish)
        event(writer.folder)
        finish(writer, *arguments)

    monkeypatch.setattr(CaseWriter, "finish", interrupted)


def test_a_job_that_overtakes_another_leaves_its_files_alone(raw, target, whole, monkeypatch):
    def second_job(draft):
        before = files(draft)
        prepare(raw, target, "raw.overwrite=true")
        assert before and files(draft) == before

    in_the_middle(monkeypatch, second_job)
    prepare(raw, target)
    assert content_of(target) == whole


def test_other_settings_for_the_same_case_are_refused_but_other_cases_are_not(raw, target, tmp_path, monkeypatch):
    printed = []

    def other_jobs(_):
        printed.append(prepare(raw, target, "raw.overwrite=true", "raw.seed=1", status=1))
        prepare(copy_runs(tmp_path / "more", "run_10"), target, "raw.seed=1")

    in_the_middle(monkeypatch, other_jobs)
    prepare(raw, target)
    assert "another job is preparing run_1 from other files or settings" in printed[0]
    seeds = [store_at(target).whole_case(name).info.provenance["recipe"]["seed"] for name in ("run_1", "run_10")]
    assert seeds == [0, 1]


@pytest.mark.parametrize("removed", [".", "volume_fields/c"])
def test_a_case_that_lost_files_as_it_was_written_is_not_published(raw, copy, whole, monkeypatch, removed):
    in_the_middle(monkeypatch, lambda draft: runtime_files.remove(draft / removed))
    prepare(raw, copy.parent, "raw.overwrite=true", "raw.seed=1", status=1)
    assert files(copy.parent) == whole


def test_nor_is_one_that_lost_an_arrays_metadata_before_its_turn(raw, copy, whole, monkeypatch):
    finish = CaseWriter.finish

    def finish_and_lose(writer, *arguments):
        finish(writer, *arguments)
        (writer.folder / "volume_fields/zarr.json").unlink()

    monkeypatch.setattr(CaseWriter, "finish", finish_and_lose)
    prepare(raw, copy.parent, "raw.overwrite=true", "raw.seed=1", status=1)
    assert files(copy.parent) == whole


def test_writers_take_turns_at_a_case(target):
    inside, most = [], []

    def write(_):
        with claims.case_claim(store, "run_1"):
            inside.append(None)
            time.sleep(0.01)
            most.append(len(inside))
            inside.pop()

    store = store_at(target)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(6)))
    assert most == [1] * 6 and not store.claims()


def test_another_hosts_claim_counts_while_it_is_rewritten(raw, tmp_path, whole, monkeypatch):
    store, stopped = store_at(tmp_path / "cases"), threading.Event()

    def beat():
        while not stopped.wait(0.01):
            store.write_claim(name, b'["run_1"]')

    name = f"{claims.PREFIX}{0:020}-job-other-elsewhere-{NO_SUCH_PROCESS}"
    store.write_claim(name, b'["run_1"]')
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        stack.callback(stopped.set)
        pool.submit(beat)
        assert "another job" in prepare(raw, store, status=1)
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 0.1)
    prepare(raw, store)
    assert files(store.scratch) == whole


def test_another_hosts_files_stay_until_they_have_long_been_untouched(raw, copy, whole, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(runtime_files, "HOST", "elsewhere")
        elsewhere.setattr(runtime_files.os, "getpid", lambda: NO_SUCH_PROCESS)
        draft = shutil.copytree(copy, runtime_files.temporary_name(copy))
        copy.rename(runtime_files.set_aside_name(copy))  # as by a writer that died between its two renames
    (raw / "run_1/volume_1.vtu").unlink()
    assert "1 were already done" in prepare(raw, copy.parent)
    assert files(draft) == files(copy)
    monkeypatch.setattr(runtime_files, "ABANDONED_SECONDS", -1)
    prepare(raw, copy.parent)
    assert files(copy.parent) == whole


def test_containers_that_share_a_host_name_are_other_hosts(monkeypatch):
    assert runtime_files._host() == runtime_files.HOST
    monkeypatch.setattr(runtime_files.Path, "read_text", lambda _: "one kernel")
    monkeypatch.setattr(runtime_files.Path, "readlink", lambda _: f"pid:[{uuid.uuid4()}]")
    assert runtime_files._host() != runtime_files._host()


def test_removing_stale_files_puts_back_a_folder_whose_successor_never_came(tmp_path, monkeypatch):
    with monkeypatch.context() as dead:
        dead.setattr(runtime_files.os, "getpid", lambda: NO_SUCH_PROCESS)
        older, draft = (
            name(tmp_path / "result") for name in (runtime_files.set_aside_name, runtime_files.temporary_name)
        )
    for folder in (older, draft):
        runtime_files.write_text(folder / "text", folder.name)
    runtime_files.remove_stale_temporaries(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["result"]
    assert (tmp_path / "result/text").read_text() == older.name


def test_the_longest_name_can_be_written(tmp_path):
    path = tmp_path / f"{'é' * 125}a.csv"
    runtime_files.write_text(path, "text")
    assert files(tmp_path) == {path.relative_to(tmp_path): b"text"}


@pytest.mark.parametrize("lost", ["*", "zarr.json", "surface_*", "volume_fields/c", "volume_*/zarr.json"])
def test_prepare_mends_a_case_that_has_lost_files(raw, copy, whole, lost):
    for path in list(copy.glob(lost)):
        runtime_files.remove(path)
    assert "0 were already done" in prepare(raw, copy.parent)
    assert files(copy.parent) == whole


def test_prepare_mends_a_case_in_a_bucket(raw, whole, proxy):
    prepare(raw, "s3://bucket/mended")
    bucket_at("s3://bucket/mended").delete("run_1.zarr/surface_areas/c/0")
    prepare(raw, "s3://bucket/mended")
    assert objects("s3://bucket/mended") == whole


@pytest.mark.parametrize(
    ("lost", "gone", "override", "cause"),
    [
        ("surface_areas", "volume_1.vtu", "raw.seed=0", "volume_1.vtu"),
        ("surface_areas", "ahmed_1.stl", "raw.seed=0", "ahmed_1.stl"),
        ("zarr.json", "volume_1.vtu", "raw.seed=0", "raw.volume"),
        ("zarr.json", "nothing", "raw.volume=null", "raw.volume"),
        ("surface_areas", "nothing", "raw.seed=1", "raw.seed changed"),
    ],
)
def test_mending_never_loses_or_changes_what_is_left(raw, copy, lost, gone, override, cause):
    runtime_files.remove(copy / lost)
    runtime_files.remove(raw / "run_1" / gone)
    before = files(copy.parent)
    assert cause in prepare(raw, copy.parent, override, status=1)
    assert files(copy.parent) == before


@pytest.mark.parametrize("kind", ["notes", "curated", "unfinished curated", "file"])
def test_a_folder_that_is_not_ours_is_never_mended(raw, tmp_path, kind):
    path = tmp_path / "cases/run_1.zarr"
    if "curated" in kind:
        zarr.open_group(path, mode="w").create_array("surface_areas", shape=(3,), dtype="f4")[:] = 1
    else:
        runtime_files.write_text(path if kind == "file" else path / "notes.txt", "mine")
    if "unfinished" in kind:
        (path / "zarr.json").unlink()
    before = files(path.parent)
    assert "did not write it" in prepare(raw, path.parent, "raw.overwrite=true", status=1)
    assert files(path.parent) == before
