"""The dataset: a sample is a pure function of the seed, the epoch and the case's name."""

import contextlib
import functools
import operator
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch

from domino_pipe.cases.case import Case
from domino_pipe.config.coercion import is_list, plain
from domino_pipe.config.limits import MAX_SAMPLE_POINTS
from domino_pipe.config.schema import DataConfig, ForcesConfig
from domino_pipe.data.batch import Sample, collate, collate_in, one_padding_row, samples_in
from domino_pipe.data.cache.potential_flow import flow_grid_of, most_solves_at_once
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.cases.index import index_of
from domino_pipe.data.derived import Derived, Features
from domino_pipe.data.keys import FLOW_KEYS, GRAPH_KEYS, ROW_KEYS, chosen_keys
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.origin import Origin, transforming
from domino_pipe.data.physical import estimated_forces, physical_fields, reference_for
from domino_pipe.data.sampling.sampler import Sampler, check_sample
from domino_pipe.data.sampling.tasks import WHOLE, Shard
from domino_pipe.errors import ConfigError, warn
from domino_pipe.kernels.checks import checked_count
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runtime.devices import resolve_device
from domino_pipe.runtime.distributed.manager import DistributedManager
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.progress import Progress
from domino_pipe.runtime.threads import one_torch_thread, parallel_ranges
from domino_pipe.store.bytes import ChangedFile
from domino_pipe.store.stores import Addresses

Result = TypeVar("Result")
Transform = Callable[[Sample, np.random.Generator], Sample]
_MOST_REOPENINGS = 16  # a program that touches a case's files does so one at a time
_EPOCH, _SERVED, _NO_WARNING = range(3)  # the counters that a dataset shares with torch's workers

_HARMLESS_FIRST_PASSES = 2


class EpochChoice(NamedTuple):
    """The last call of a dataset's `set_epoch`, which its loaders follow."""

    number: int  # 0 before any call
    epoch: int


class Draw(NamedTuple):
    """Which sample to make."""

    case: int  # its place in the dataset's names
    epoch: int
    repeat: int = 0


class DoMINODataset(torch.utils.data.Dataset[Sample]):
    """The cases of a store or of a folder of curated files, in natural order of their names.

    Args:
        store: The folder or the `s3://` address that `prepare` wrote to, or a folder of PhysicsNeMo's curated files.
            Of a list of them, the cases are named `STORE/NAME`.
        config: What a sample holds, and where it is built: a `DataConfig`, or a mapping of its keys.
        cases: The names of the cases to use. By default, all. A case that is named twice gives two samples in each
            epoch, with different points, and counts once in the statistics.
        normalization: Boxes and statistics. By default they come from these cases; hand a training set's to its
            validation set.
        keys: The keys to make, beside their masks and `case_index`. Nothing else is computed or cached. By default,
            all that the config gives.
        transform: `transform(sample, generator)` gives the sample to use instead. The NumPy generator is seeded by
            the seed, the epoch and the case's name.
        derived: Keys of your own, each a `Derived`, by name.
        importance: For a part, the name of a derived key. Its rows are drawn in proportion to that key.

    Attributes:
        names: The cases' names. A sample's `case_index` is a place in this list.
        normalization: The boxes and statistics in use.
        device: Where samples are built.

    Raises:
        DataError: The store is absent or empty, lacks a named case, or holds one that cannot be used.
        ConfigError: A key is unknown, a sample cannot fit in memory, or `normalization` contradicts the config.
    """

    def __init__(
        self,
        store: Addresses | CaseCollection,
        config: DataConfig | Mapping[str, Any] | None = None,
        cases: Iterable[str] | None = None,
        normalization: Normalization | dict[str, Any] | None = None,
        *,
        keys: Iterable[str] | None = None,
        transform: Transform | None = None,
        derived: Mapping[str, Derived] | None = None,
        importance: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(config, DataConfig | Mapping | None):
            raise ConfigError(f"config: {config!r} is not a DataConfig. Pass dp.DataConfig(...).")
        self.config: DataConfig = DataConfig.of({} if config is None else config)
        self._features = Features.checked(derived, importance)
        self._keys, self._transform = chosen_keys(self.config, keys, self._features.parts), transform
        self.force_settings = ForcesConfig()  # internal: for a case that records no references of its own
        check_sample(self.config, self._keys)
        self.device = resolve_device("cpu" if _in_worker() else self.config.device)
        collection = store if isinstance(store, CaseCollection) else CaseCollection(store, self.config)
        wanted = collection.names if cases is None else cases
        times_named = Counter([wanted] if isinstance(wanted, str) else map(str, wanted))
        self._cases = collection.only(times_named)
        self.names = [name for name in self._cases.names for _ in range(times_named[name])]
        self._repeats = [repeat for name in self._cases.names for repeat in range(times_named[name])]
        self._times_named = times_named
        self._process: int | None = None
        self.epoch_choice = EpochChoice(0, 0)
        self._first_passes: Counter[int] = Counter()  # by rank
        self._counters = _shared(torch.zeros(3, dtype=torch.int64, device="cpu"))
        self.geometries_digest: str | None = None  # known only along with these cases' own statistics
        if normalization is None:
            index = index_of(self._cases, self.config)
            normalization, self.geometries_digest = index["normalization"], index["geometries"]
        if isinstance(normalization, Mapping):
            normalization = Normalization.from_dict(plain(normalization))
        self.normalization = normalization.agreeing_with(self.config)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Sample:
        # Ranks that were spawned with this dataset share its counters too, so only workers go by them.
        epoch = int(self._counters[_EPOCH]) if _in_worker() else self.epoch_choice.epoch
        sample = self.sample(index, epoch)
        self._count_served(by_a_loader=_in_worker())
        return sample

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        """What torch's DataLoader calls."""
        samples = [self[index] for index in indices]
        self._count_served(by_a_loader=True, count=0)
        return samples

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of `dataset[index]`, and of the next pass of every `Loader` on this dataset.

        With torch's DataLoader, call it before each pass.

        Args:
            epoch: Each epoch draws other points.
        """
        self.epoch_choice = EpochChoice(self.epoch_choice.number + 1, operator.index(epoch))
        self._counters[_EPOCH] = self.epoch_choice.epoch
        self._counters[_NO_WARNING] = 1

    @profile
    def sample(self, index: int, epoch: int = 0, *, shard: tuple[int, int] | None = None, repeat: int = 0) -> Sample:
        """Draws one case's points.

        Args:
            index: The case's place in `names`.
            epoch: Each epoch draws other points.
            shard: `(i, n)` gives share i of n of the surface's and the volume's points, and reads only those. The
                shares follow each other in the whole sample, as those of `torch.chunk` do.
            repeat: Each repeat of a case within an epoch draws other points.

        Returns:
            Tensors with no batch axis, which are the caller's to edit. The per-point keys of an absent part are None.

        Raises:
            DataError: The case is damaged, has no point inside the box, or was replaced since it was opened.
            ConfigError: `shard` is no share, or the dataset has a graph.
        """
        draw = Draw(range(len(self))[index], operator.index(epoch), checked_count(repeat, "repeat"))
        key, share = self._random_key(draw), self.checked_shard(shard)
        sample = self.with_view(index, lambda sampler, view: sampler.sample(view, key, draw.case, share))
        return self._transformed(sample, draw)

    def chunks(self, index: int, part: str, size: int | None = None) -> Iterator[Sample]:
        """Walks a whole part of a case, with one chunk in memory at a time. The transform is not applied.

        Args:
            index: The case's place in `names`.
            part: `"surface"` or `"volume"`.
            size: The rows of a chunk. By default, those of a sample.

        Yields:
            Samples that hold, once each, the surface cells with an area or the volume cells inside the box. The last
                is padded, and the other part's keys are None. With a graph they are regions, whose cores cover those
                cells once. A case that lacks the part gives nothing.

        Raises:
            ConfigError: The dataset has no key of that part, or `size` is no positive count.
        """
        index = range(len(self))[index]
        if part not in self.config.parts or f"{part}_mask" not in self._keys:
            raise ConfigError(f"part: this dataset has no key of a {part!r}. Add one to keys=, or change data.mode.")
        if size is not None and not 0 < checked_count(size, "size") <= MAX_SAMPLE_POINTS:
            raise ConfigError(f"size: {size} does not fit. Give 1 to {MAX_SAMPLE_POINTS:,} rows.")
        return self.with_view(index, lambda sampler, view: sampler.whole_part(view, part, size, index))

    def patches(self, index: int) -> list[str]:
        """The names of a case's surface patches, which `surface_part_ids` counts.

        Args:
            index: The case's place in `names`.
        """
        return list(self.case(index).info.surface_patches) or ["body"]

    def to_physical(self, index: int, part: str, values: Any) -> dict[str, Any]:
        """Turns a sample's or a model's scaled fields into the solver's.

        Args:
            index: The place in `names` of the case that they belong to.
            part: `"surface"` or `"volume"`.
            values: A tensor or an array (..., C), with the columns of `surface_fields` or `volume_fields`.

        Returns:
            By the solver's name for each field, values (...) or (..., 3) in its units, of the same kind as `values`.

        Raises:
            ConfigError: The values do not have that part's columns.
            DataError: The case is a curated file whose scaling is undeclared.
        """
        return physical_fields(self.case(index), self.normalization, part, values)

    def forces(self, index: int, sample: Sample, values: Any) -> dict[str, float]:
        """Estimates the case's forces from surface fields at a sample's points, without bias.

        The results for all the case's `chunks` add up to the whole integral. Those for a sample's shards add up to
        the sample's.

        Args:
            index: The case's place in `names`.
            sample: One case's `surface_mesh_centers`, `surface_normals`, `surface_areas` and `surface_weights`.
            values: Its scaled `surface_fields`, true or predicted, as (N, C).

        Returns:
            The coefficients `cd`, `cs`, `cl`, `c_roll`, `c_pitch` and `c_yaw`, and in physical units `drag`,
                `side_force`, `lift`, `roll_moment`, `pitch_moment` and `yaw_moment`.

        Raises:
            ConfigError: The sample lacks one of those keys or is another case's, or the values do not fit it.
            DataError: The case is a curated file whose scaling is undeclared, or its surface is thinned.
        """
        index = range(len(self))[index]
        owners = sample.get("case_index")
        if owners is not None and {self.names[own] for own in owners.flatten().tolist()} != {self.names[index]}:
            raise ConfigError(f"index: {index} is not the sample's case_index, {owners.tolist()}. Give one case's.")
        cache, case = self._cases.member(self.names[index]).cache, self.case(index)
        find = functools.partial(reference_for, case, cache, self.force_settings)
        reference = self.with_view(index, lambda _, view: view.once("reference", find))
        return estimated_forces(case, reference, self.normalization, self.config, sample, values)

    @profile
    def batch(self, draws: Sequence[Draw], shard: Shard = WHOLE) -> Sample:
        """Internal: what `collate` makes of those samples. Where they have equal shapes, they are built in place."""
        batch = self._batch_in_place(draws, shard) if type(self).sample is DoMINODataset.sample else None
        if batch is None:
            return collate(self.samples(draws, shard))
        if self._transform is None:
            return batch
        given = samples_in(batch, len(draws))
        samples = [self._transformed(dict(own), draw) for own, draw in zip(given, draws, strict=True)]
        return collate_in(batch, given, samples)

    def samples(self, draws: Sequence[Draw], shard: Shard) -> list[Sample]:
        """Internal: those samples, one by one."""
        for draw in draws:
            self._prefetch(draw, shard)
        samples = []
        for draw in draws:  # a subclass's `sample` need take these two only if they are used
            options: Any = ({"repeat": draw.repeat} if draw.repeat else {}) | (
                {"shard": shard} if shard != WHOLE else {}
            )
            samples.append(self.sample(draw.case, draw.epoch, **options))
        return samples

    def checked_shard(self, shard: Any) -> Shard:
        """Internal."""
        if shard is None:
            return WHOLE
        if (
            not is_list(shard)
            or len(shard) != 2
            or checked_count(shard[0], "shard") >= checked_count(shard[1], "shard")
        ):
            raise ConfigError(f"shard: {shard!r} is no share. Give (i, n), with i from 0 to n - 1.")
        if self.config.graph and shard[1] > 1:
            raise ConfigError(
                "shard, point_shards: the points of a graph's region see each other, so they cannot be shared out. "
                "Give each rank its own regions, with fewer points in each."
            )
        return Shard(*map(int, shard))

    def fill_cache(self) -> None:
        """Does now all the work that first use would do. Ranks share the cases, and do not wait for each other.

        Raises:
            DataError: A case cannot be used, or the cache cannot be written.
        """
        self.solve_flows()
        mine = self._share()
        with Progress("cache") as progress:
            for done, index in enumerate(mine, 1):
                self.with_view(index, lambda _, view: view.fill())
                progress.update(done / len(mine), f"{done}/{len(mine)} cases")

    def _share(self) -> range:
        """The cases on which this rank does work that the ranks divide."""
        manager = DistributedManager()
        return range(manager.rank, len(self), manager.world_size)

    def solve_flows(self) -> None:
        """Internal: caches the potential flows of this rank's share, if the keys need them."""
        if not set(FLOW_KEYS).isdisjoint(self._keys):
            self.on_all_cores("flows", self._share(), CaseView.flow)

    def on_all_cores(self, title: str, indices: Sequence[int], work: Callable[[CaseView], Result]) -> list[Result]:
        """Internal: `work` on each of those cases. It may take as much memory as a potential flow's solve does.

        Each case gets one thread, so no result depends on the number of cores. Unlike a fork, that is safe with CUDA.
        """
        results: dict[int, Result] = {}
        most = most_solves_at_once(map(self.case, indices), flow_grid_of(self.normalization, self.config))
        reporting = threading.Lock()

        def do(place: int, _: int) -> None:
            with one_torch_thread():
                result = self.with_view(indices[place], lambda _, view: work(view))
            with reporting:
                results[place] = result
                progress.update(len(results) / len(indices), f"{len(results)}/{len(indices)} cases")

        # The count that was set last is also that of threads yet to start, so this thread's must be restored last.
        with Progress(title) as progress, one_torch_thread():
            parallel_ranges(do, len(indices), 1, most)
        return [results[place] for place in range(len(indices))]

    def case(self, index: int) -> Case:
        """Internal: the opened case."""
        return self._cases[self.names[index]]

    @property
    def has_transform(self) -> bool:
        """Internal: whether a sample may depend on settings that the user changes between passes."""
        return self._transform is not None or type(self).sample is not DoMINODataset.sample

    def with_its_only_part(self, batch: Sample, indices: Sequence[int], shard: Shard) -> Sample:
        """Internal: if `data.mode` names one part, and all these cases lack it, fills its keys with masked rows."""
        part = self.config.mode
        if part not in self.normalization.parts or any(self.case(index).rows(part) for index in indices):
            return batch
        row = one_padding_row(part, self.config.surface_neighbors, self.device)
        channels = len(self.normalization.columns[f"{part}_fields"])
        row[f"{part}_fields"] = torch.zeros((1, channels), dtype=torch.float32, device=self.device)
        size = len(indices), len(range(*shard.rows_of(getattr(self.config, f"{part}_points") or shard.total)))
        for key, filler in ROW_KEYS[part].items():
            row[key] = torch.full((1,), filler, device=self.device)
        absent = {key: value for key, value in row.items() if value is not None and batch.get(key, value) is None}
        padding = {key: value.expand(*size, *value.shape[1:]).clone() for key, value in absent.items()}
        further = [key for key in (*self._features.of(part), *GRAPH_KEYS[part]) if batch.get(key, False) is None]
        holder = next((index for index in range(len(self)) if self.case(index).rows(part)), None) if further else None
        if holder is not None:  # only a case that has the part knows their shapes
            like = self.with_view(holder, lambda sampler, view: sampler.sample(view, 0, holder, shard))
            padding |= {key: _zeros_like(key, like[key], *size) for key in further}
        return batch | padding

    def count_first_pass(self, rank: int) -> None:
        """Internal: warns once if one new loader after another trains on epoch 0."""
        self._first_passes[rank] += 1
        if self._first_passes[rank] == _HARMLESS_FIRST_PASSES + 1:
            warn(
                "Each new Loader on this dataset begins at epoch 0, and so draws the same points again. Keep one "
                "Loader for all epochs, or call dataset.set_epoch(epoch) before each pass."
            )

    def with_view(self, index: int, work: Callable[[Sampler, CaseView], Result]) -> Result:
        """Internal: runs `work` on a case, and again if one of its files was touched or lost meanwhile."""
        name = self.names[index]
        if self._process != os.getpid():  # locks and device memory do not survive a fork
            device = torch.device("cpu") if _in_worker() else self.device
            self._sampler = Sampler(self.config, self.normalization, self._keys, device, self._features)
            self._views: dict[str, CaseView] = {}
            self._process = os.getpid()
        reopenings, cache = 0, self._cases.member(name).cache
        while True:
            try:
                if (view := self._views.get(name)) is None:
                    view = self._views.setdefault(name, self._sampler.view(self.case(index), cache))
                return work(self._sampler, view)
            except ChangedFile:
                reopenings += 1
                if reopenings > _MOST_REOPENINGS:
                    raise
                self._views.pop(name, None)
                self._cases.reopen(name)

    def _batch_in_place(self, draws: Sequence[Draw], shard: Shard) -> Sample | None:
        """None if the samples differ in shape, or if a case must be opened again."""
        indices = [draw.case for draw in draws]
        found = [self.with_view(index, lambda sampler, view: (view, sampler.program(view, shard))) for index in indices]
        if any(program.outputs != found[0][1].outputs for _, program in found):
            return None
        with contextlib.suppress(ChangedFile):
            return self._sampler.batch([view for view, _ in found], list(map(self._random_key, draws)), indices, shard)
        return None

    def _prefetch(self, draw: Draw, shard: Shard) -> None:
        """Starts to fetch what that sample will read from a bucket."""
        if self.case(draw.case).is_remote:
            self.with_view(draw.case, lambda sampler, view: sampler.prefetch(view, self._random_key(draw), shard))

    def _transformed(self, sample: Sample, draw: Draw) -> Sample:
        if self._transform is None:
            return sample
        with transforming(Origin(self.case(draw.case), self.normalization, self.config)):
            transformed = self._transform(sample, self._generator(draw))
        if not isinstance(transformed, dict):
            raise ConfigError(f"transform: it gave {type(transformed).__name__}. Make it return the sample.")
        return transformed

    def _generator(self, draw: Draw, purpose: str = "augment") -> np.random.Generator:
        return np.random.default_rng(self._random_key(draw, purpose))

    def _random_key(self, draw: Draw, *purpose: str) -> int:
        name = self.names[draw.case]
        key = random_key(self.config.seed, draw.epoch, name, *purpose)
        repeat = self._repeats[draw.case] + draw.repeat * self._times_named[name]
        return random_key(key, "repeat", repeat) if repeat else key

    def _count_served(self, by_a_loader: bool, count: int = 1) -> None:
        """Warns once if passes repeat and nobody calls `set_epoch`, as under Lightning."""
        counters = self._counters.numpy()
        counters[_SERVED] += count
        harmless = len(self) if by_a_loader else max(2 * len(self), 32)
        if counters[_SERVED] > harmless and not counters[_NO_WARNING]:
            counters[_NO_WARNING] = 1
            warn(
                "Every pass over this dataset draws the same points, since set_epoch was never called. Call "
                "dataset.set_epoch(epoch) before each pass (in Lightning: in on_train_epoch_start), or use dp.Loader. "
                "To keep the same points, as for validation, call set_epoch(0) once."
            )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_process": None, "_sampler": None, "_views": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A spawned worker is handed its parent's counters. Any other copy has its own, to share with its workers."""
        self.__dict__ = state | {"_counters": _shared(state["_counters"])}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__() | {"_counters": self._counters.clone(), "_first_passes": Counter()})
        return twin


def _zeros_like(key: str, like: Any, cases: int, rows: int) -> torch.Tensor:
    is_of_edges = any(key in keys[:2] for keys in GRAPH_KEYS.values())
    return like.new_zeros(cases, *(like.shape if is_of_edges else (rows, *like.shape[1:])))


def _shared(counters: torch.Tensor) -> torch.Tensor:
    """In shared memory, so that persistent workers see `set_epoch`."""
    with contextlib.suppress(RuntimeError):
        counters.share_memory_()
    return counters


def _in_worker() -> bool:
    """torch's DataLoader workers build on the CPU, and must not touch a GPU."""
    return torch.utils.data.get_worker_info() is not None
