"""The loader in a user's own loop: every epoch covers each case once, with that epoch's points."""

import copy
import functools
import itertools
import json
import pickle
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import domino_pipe as dp
from tests.helpers import assert_same, examples, small_config
from tests.shapes import curated_case, write_cases

EXAMPLES = examples(25)
NAMES = [f"run_{number}" for number in range(7)]
pytestmark = pytest.mark.filterwarnings("ignore:batch_size")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Makes a new dataset with each call."""
    cases = {name: curated_case(seed, volume=0) for seed, name in enumerate(NAMES)}
    folder = write_cases(tmp_path_factory.mktemp("loader") / "cases", **cases)

    def made(names=NAMES, seed=0, transform=None):
        config = small_config(surface_points=8, seed=seed)
        return dp.DoMINODataset(folder, config, names, keys=["surface_areas"], transform=transform)

    return made


def rows_of(batches):
    """The index and the points of each real case."""
    return [
        (int(index), areas.numpy().tobytes())
        for batch in batches
        for index, areas, is_real in zip(batch["case_index"], batch["surface_areas"], batch["case_mask"], strict=True)
        if is_real
    ]


def rows_in(data, epoch):
    return [(index, data.sample(index, epoch)["surface_areas"].numpy().tobytes()) for index in range(len(data))]


def epoch_of(data, batches):
    rows = set(rows_of(batches))
    (epoch,) = [epoch for epoch in range(12) if rows <= set(rows_in(data, epoch))]
    return epoch


def pickled(value):
    return pickle.loads(pickle.dumps(value))


class Job:
    """Simulated ranks, beside what their next pass must give: `epoch`, but for the rows in `seen`."""

    def __init__(self, make_dataset, draw):
        self.make_dataset, self.draw, self.shuffle = make_dataset, draw, draw(st.booleans())
        self.truth, self.epoch, self.seen, self.kept = make_dataset(), 0, [], []
        self.start()

    def start(self, dataset_epoch=None):
        ranks, batch_size, prefetch = (self.draw(st.integers(*span)) for span in ((1, 4), (1, 8), (0, 3)))
        self.loaders, self.looks = [], [0] * ranks
        for rank in range(ranks):
            data = copy.copy(self.truth)
            if dataset_epoch is not None:
                data.set_epoch(dataset_epoch)
            self.loaders.append(
                dp.Loader(data, batch_size, self.shuffle, prefetch=prefetch, rank=rank, world_size=ranks)
            )

    def some_rank(self):
        return self.draw(st.integers(0, len(self.loaders) - 1))

    def take(self, count=None, looks_within=False):
        """So many batches on each rank, or a whole pass. Gives the first rank's state after the last of them."""
        steps, state = set(), None
        for loader in self.loaders:
            batches = []
            for batch in itertools.islice(loader, count):
                batches.append(batch)
                if looks_within and loader is self.loaders[0] and len(batches) > 1:
                    next(iter(loader))
                state = loader.state_dict() if loader is self.loaders[0] else state
            self.seen += rows_of(batches)
            steps.add(len(batches))
        self.looks = [0] * len(self.loaders)
        assert len(steps) == 1 and len(set(self.seen)) == len(self.seen)
        assert set(self.seen) <= set(rows_in(self.truth, self.epoch))
        return state

    def whole_pass(self):
        self.take(looks_within=self.draw(st.booleans()))
        assert sorted(self.seen) == rows_in(self.truth, self.epoch)
        self.epoch, self.seen = self.epoch + 1, []

    def look(self):
        rank = self.some_rank()
        if self.looks[rank] < 2:
            self.looks[rank] += 1
            iterator = iter(self.loaders[rank])
            assert set(rows_of([next(iterator)])) <= set(rows_in(self.truth, self.epoch))
            self.kept = [iterator] if self.draw(st.booleans()) else []

    def abandon_on_all_ranks(self):
        if len(self.truth) - len(self.seen) > self.loaders[0].batch_size:
            self.take(2)
            self.epoch, self.seen = self.epoch + 1, []

    def drift_then_set_epoch(self):
        loader = self.loaders[self.some_rank()]
        for count in self.draw(st.lists(st.integers(1, 9), max_size=4)):
            list(itertools.islice(loader, count))
        self.epoch, self.seen = self.other_epoch(), []
        whose = self.draw(st.sampled_from(["data", "sampler"]))
        for loader in self.loaders:
            getattr(loader, whose).set_epoch(self.epoch)
        self.looks = [0] * len(self.loaders)

    def new_loaders(self):
        self.epoch, self.seen = self.other_epoch(), []
        self.start(self.epoch)

    def other_epoch(self):
        return self.draw(st.integers(0, 20).filter(lambda epoch: not self.seen or epoch != self.epoch))

    def copy(self):
        rank = self.some_rank()
        original = self.loaders[rank]
        self.loaders[rank] = self.draw(st.sampled_from([copy.copy, copy.deepcopy, pickled]))(original)
        list(original)

    def resume(self):
        state = self.take(self.draw(st.integers(1, 8)), looks_within=self.draw(st.booleans()))
        if len(self.seen) == len(self.truth):
            self.epoch, self.seen = self.epoch + 1, []
        self.start()
        as_released, sets_epoch = self.draw(st.booleans()), self.draw(st.booleans())
        for loader in self.loaders:
            loader.load_state_dict({"position": state["position"]} if as_released else json.loads(json.dumps(state)))
            if sets_epoch:
                loader.set_epoch(self.epoch)


ACTIONS = ["whole_pass", "look", "abandon_on_all_ranks", "drift_then_set_epoch", "new_loaders", "copy", "resume"]


@settings(max_examples=EXAMPLES)
@given(
    names=st.lists(st.sampled_from(NAMES), min_size=1, max_size=8),
    transform=st.sampled_from([None, "unchanged"]),
    actions=st.lists(st.sampled_from(ACTIONS), min_size=3, max_size=10),
    choices=st.data(),
)
def test_every_epoch_covers_each_case_once_with_its_own_points(dataset, names, transform, actions, choices):
    job = Job(functools.partial(dataset, names, transform=transform and unchanged), choices.draw)
    for action in [*actions, "whole_pass", "whole_pass"]:
        getattr(job, action)()


def unchanged(sample, generator):
    return sample


@pytest.mark.parametrize("batch_size", [2, 7])
def test_looks_cost_epochs_only_time_after_time(dataset, batch_size):
    data = dataset()
    loader = dp.Loader(data, batch_size)
    assert [epoch_of(data, [next(iter(loader))]) for _ in range(6)] == [0, 0, 0, 1, 2, 3]


def test_an_iterator_takes_its_epoch_at_its_first_batch(dataset):
    """Lightning makes the iterator, then calls `sampler.set_epoch`, and never asks for more than `len(loader)`."""
    data = dataset()
    loader = dp.Loader(data, 2)
    for epoch in (3, 4):
        iterator = iter(loader)
        next(iter(loader))
        loader.sampler.set_epoch(epoch)
        loader.batch_sampler.sampler.set_epoch(epoch)
        assert sorted(rows_of([next(iterator) for _ in range(len(loader))])) == rows_in(data, epoch)


@pytest.mark.parametrize("done", [1, 3, 4])
def test_set_epoch_after_a_resume_repeats_no_batch(dataset, done):
    data = dataset()
    first, second = dp.Loader(data, 2), dp.Loader(data, 2)
    first.set_epoch(5)
    before = list(itertools.islice(first, done))
    second.load_state_dict(first.state_dict())
    second.set_epoch(5)
    assert sorted(rows_of([*before, *second])) == rows_in(data, 5) and epoch_of(data, second) == 6
    second.load_state_dict(second.state_dict())
    second.set_epoch(6)
    assert sorted(rows_of(second)) == rows_in(data, 6)


def test_a_state_does_not_fit_other_shapes_of_the_same_names(dataset, tmp_path):
    others = write_cases(tmp_path / "others", run_0=curated_case(9, volume=0))
    loader = dp.Loader(dp.DoMINODataset(others, small_config(surface_points=8), keys=["surface_areas"]))
    with pytest.raises(dp.ConfigError, match="other cases"):
        loader.load_state_dict(dp.Loader(dataset(NAMES[:1])).state_dict())


def test_a_state_fits_only_its_own_cases_and_order(dataset):
    loader = dp.Loader(dataset(NAMES[:4]), 2)
    next(iter(loader))
    within = loader.state_dict()
    list(loader)
    for names in (NAMES[:3], NAMES[1:5], [*NAMES[:4], NAMES[0]]):
        with pytest.raises(dp.ConfigError, match="other cases"):
            dp.Loader(dataset(names), 2).load_state_dict(loader.state_dict())
    for other in (dp.Loader(dataset(NAMES[:4], seed=1), 2), dp.Loader(dataset(NAMES[:4]), 2, shuffle=False)):
        with pytest.raises(dp.ConfigError, match="shuffled by seed 0"):
            other.load_state_dict(within)
        other.load_state_dict(loader.state_dict())
        assert epoch_of(other.data, other) == 1
    with pytest.raises(dp.ConfigError, match="not a Loader's"):
        loader.load_state_dict({"loader": within})


@pytest.mark.parametrize("between", ["nothing", "look", "loader", "dataset"])
def test_a_pass_has_the_transforms_settings_of_its_own_time(dataset, between):
    setting = {"value": 0}
    data = dataset(transform=lambda sample, _: sample | setting)
    loader = dp.Loader(data, 2, prefetch=4)
    for epoch in range(3):
        if between == "look":
            next(iter(loader))
        for future in loader._prefetcher._ahead.values():
            future.result()
        setting["value"] = epoch + 1
        if between in ("loader", "dataset"):
            (loader if between == "loader" else data).set_epoch(epoch)
        assert torch.cat([batch["value"] for batch in loader]).tolist() == [epoch + 1] * 7


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_new_loaders_that_keep_drawing_epoch_0_are_warned_of(dataset, sets_epoch):
    data = dataset()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for epoch in range(4):
            if sets_epoch:
                data.set_epoch(epoch)
            assert epoch_of(data, dp.Loader(data, 4)) == epoch * sets_epoch
    assert sum("set_epoch" in str(warning.message) for warning in caught) == (not sets_epoch)


def test_one_rank_can_take_all_cases(dataset, monkeypatch):
    data = dataset()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(rows_of(dp.Loader(data, 2))) == 3
    assert sorted(rows_of(dp.Loader(data, 2, rank=0, world_size=1))) == rows_in(data, 0)


@pytest.mark.parametrize("ranks", [{"rank": 0}, {"world_size": 2}, {"rank": 2, "world_size": 2}, {"rank": -1}])
def test_ranks_that_make_no_sense_are_refused(dataset, ranks):
    with pytest.raises(dp.ConfigError, match="rank"):
        dp.Loader(dataset(), **ranks)


def test_a_padding_sample_is_known_whatever_a_transform_calls_its_masks(dataset):
    def renamed(sample, generator):
        return {"valid": sample["surface_mask"], "own_mask": np.ones(3, bool), "family": "egg"}

    data = dataset(NAMES[:3], transform=renamed)
    real, padding = dp.Loader(data, 2, rank=1, world_size=2)
    assert real["case_mask"].tolist() == [True] and real["own_mask"].all() and real["family"] == ["egg"]
    assert padding["case_mask"].tolist() == [False] and not padding["own_mask"].any()
    with pytest.raises(dp.ConfigError, match="'case_mask'"):
        next(iter(dp.Loader(dataset(transform=lambda sample, _: sample | {"case_mask": True}))))


@pytest.mark.parametrize("mode", ["surface", "volume"])
def test_a_case_that_lacks_the_modes_only_part_comes_as_masked_rows(mixed, mode):
    data = dp.DoMINODataset(mixed, small_config(mode=mode))
    (together,) = dp.Loader(data, 5, shuffle=False)
    for index, batch in enumerate(dp.Loader(data, 1, shuffle=False)):
        assert_same(batch, {key: None if rows is None else rows[index, None] for key, rows in together.items()})


def test_datasets_that_a_loader_cannot_serve_are_refused_in_words(dataset):
    class Edited(dp.DoMINODataset):
        def __getitem__(self, index):
            return super().__getitem__(index) | {"edited": True}

    data = dataset()
    edited = Edited(data._cases, data.config, keys=["surface_areas"])
    for other in (torch.utils.data.Subset(data, [0, 1]), data + data, edited):
        with pytest.raises(dp.ConfigError, match=f"{type(other).__name__}.*torch's DataLoader"):
            dp.Loader(other)
        assert len(next(iter(torch.utils.data.DataLoader(other, 2, collate_fn=dp.collate)))["case_index"]) == 2
