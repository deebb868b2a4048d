"""Batches in a seeded order, prefetched on threads. The order and the samples do not depend on the number of ranks."""

import copy
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from domino_pipe.config.coercion import plain
from domino_pipe.data.batch import Sample, collate
from domino_pipe.data.dataset import DoMINODataset, Draw
from domino_pipe.data.passes import Pass, Passes, Place
from domino_pipe.data.prefetch import Collate, Prefetcher, Share, build_batch, with_case_mask
from domino_pipe.data.sampling.tasks import Shard
from domino_pipe.errors import ConfigError, suggest, warn
from domino_pipe.kernels.checks import checked_count
from domino_pipe.kernels.cpu.draws import permutation
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runtime.distributed.lockstep import collectives_so_far, differing_rank
from domino_pipe.runtime.distributed.manager import DistributedManager
from domino_pipe.store.description import digest

_MOST_CASES_AN_EPOCH = 10_000_000


class Loader:
    """Batches of a dataset, built ahead on threads. The first pass is the dataset's epoch, and each pass is the next.

    A peek at the first batch, as by `next(iter(loader))`, uses up no epoch unless it is the third in a row. An epoch's
    last batch may be short. Every rank takes part in every batch: a rank that has no case in it gets one padding
    sample, whose masks are all false. The loader adds the key `case_mask` (B,), which is false for such a sample.

    Args:
        data: The dataset.
        batch_size: The cases in a batch, over all ranks together.
        shuffle: Whether each epoch takes the cases in a new, seeded order.
        prefetch: How many batches are built ahead.
        rank: Whose share of each batch to give. By default, this process's.
        world_size: How many ranks share each batch. By default, all of the job's. With `rank=0, world_size=1` the
            loader gives all cases, as one that a single rank validates with must.
        case_weights: How often each case comes in an epoch, each time with other points: a whole count for each of
            `data.names`, or a mapping of some names to counts, in which the others count once.
        collate_fn: Makes the batch from a list of samples, each of which has its `case_mask`.
        drop_last: Whether an epoch's last batch is left out if it is short.
        point_shards: So many neighbouring ranks take the same cases, and each reads its own share of their points.

    Raises:
        ConfigError: An argument is not of its kind, or `rank` does not fit `world_size`. During a pass: another rank
            was seen to be at another epoch.
    """

    def __init__(
        self,
        data: DoMINODataset,
        batch_size: int = 1,
        shuffle: bool = True,
        *,
        prefetch: int = 2,
        rank: int | None = None,
        world_size: int | None = None,
        case_weights: Sequence[int] | Mapping[str, int] | None = None,
        collate_fn: Collate | None = None,
        drop_last: bool = False,
        point_shards: int = 1,
    ) -> None:
        _check_dataset(data)
        if checked_count(batch_size, "batch_size") == 0:
            raise ConfigError("batch_size: 0 is too small. Give at least 1.")
        self.data, self.batch_size, self.shuffle = data, int(batch_size), shuffle
        self._prefetcher = Prefetcher(checked_count(prefetch, "prefetch"))
        self._given_ranks = _checked_ranks(rank, world_size)
        self._collate_fn, self._drop_last = None if collate_fn is collate else collate_fn, drop_last
        self._point_shards = data.checked_shard((0, _checked_shards(point_shards))).total
        counts = _checked_counts(case_weights, data.names)
        self._entries = [(index, repeat) for index, count in enumerate(counts) for repeat in range(count)]
        _check_subclass(data, {"repeat": max(counts) > 1, "shard": self._point_shards > 1})
        if drop_last and len(self._entries) < self.batch_size:
            raise ConfigError(
                f"drop_last: an epoch has only {len(self._entries)} cases, so no batch of {batch_size} would be left. "
                "Lower batch_size."
            )
        self._passes = Passes(len(self._entries))
        self._cases_digest = digest([data.names[index] for index, _ in self._entries])
        self._followed_choice = 0  # the last call of the dataset's set_epoch that has had its effect here
        if self.batch_size < (ranks := self._ranks()[1]) // self._point_shards:
            warn(
                f"batch_size: {batch_size} counts the cases of all {ranks} ranks together, so some ranks idle. "
                f"Give at least {ranks // self._point_shards}."
            )

    def __len__(self) -> int:
        whole, rest = divmod(len(self._entries), self.batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def __iter__(self) -> Iterator[Any]:
        return self._batches(self._passes.new_iterator())

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass, and drops the batches that were built ahead.

        Args:
            epoch: If a state from within this epoch was just loaded, the pass still carries on from there.
        """
        self._passes.choose_epoch(checked_count(epoch, "epoch"))
        self._start_afresh()

    @property
    def sampler(self) -> Self:
        """Internal: Lightning, and loops that were written for torch's DataLoader, call `loader.sampler.set_epoch`."""
        return self

    batch_sampler = sampler  # Lightning reads it of any loader that has a sampler

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands and which cases it has, as plain values for `load_state_dict`."""
        if self._passes.place.position:  # the state of an unused loader is the start of epoch 0
            self._follow_dataset()
        cases = {"cases": self._cases_digest, "geometries": self.data.geometries_digest or ""}
        return self._passes.place._asdict() | cases | {"order": self._order()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass carry on from there, on any number of ranks and with any batch size.

        Args:
            state: What `state_dict` gave.

        Raises:
            ConfigError: The state is that of other cases, or was saved within an epoch that took them in another order.
        """
        if not isinstance(state, Mapping) or "position" not in state:
            raise ConfigError("state: it is not a Loader's. Pass what loader.state_dict() gave.")
        position = checked_count(state["position"], "position")
        epoch, cases_done = divmod(position, len(self._entries))
        known_geometries = set(filter(None, (state.get("geometries"), self.data.geometries_digest)))
        if state.get("cases", self._cases_digest) != self._cases_digest or len(known_geometries) > 1:
            raise ConfigError(
                f"state: it was saved for other cases than this dataset's {len(self.data)}. Give the same cases= and "
                "case_weights=, or load no state and begin a new epoch with loader.set_epoch(epoch)."
            )
        if cases_done and state.get("order", self._order()) != self._order():
            raise ConfigError(
                f"state: its epoch took the cases {state['order']}, but this loader takes them {self._order()}, so "
                "some would come twice and others never. Use the same shuffle= and data.seed."
            )
        self._passes.resume(Place(checked_count(state.get("epoch", epoch), "epoch"), position))
        self._start_afresh()

    def next_batch(self) -> tuple[Share, Sample]:
        """Internal: the next batch, across the ends of epochs, and what it holds. It has only the samples' keys."""
        position = self._passes.place.position
        share, batch = self._batch_at(position)
        after = self._after(position)
        self._passes.resume(Place(after // len(self._entries), after))
        return share, batch

    def _batches(self, number: int) -> Iterator[Sample]:
        self._follow_dataset()
        current = self._passes.begin(number)
        positions, clock = current.positions, collectives_so_far(*self._ranks())
        # The user may change a transform's settings between passes, so its batches are built within their own pass.
        end = positions.stop if self.data.has_transform else None
        if self.data.has_transform:
            self._prefetcher.drop()
        try:
            for position in positions[:: self.batch_size]:
                if self._drop_last and positions.stop - position < self.batch_size:
                    break
                batch = self._completed(*self._batch_at(position, end))
                self._passes.hand_out(current, self._after(position))
                yield batch
                self._passes.go_on(current)
                if clock is not None and self._compare_ranks(current, clock):
                    clock = None
            self._passes.finish(current)
        finally:
            self._passes.close(current)
        if self.shuffle and positions.start == 0 and not current.is_chosen:
            self.data.count_first_pass(self._ranks()[0])

    def _completed(self, share: Share, batch: Sample) -> Sample:
        """With `case_mask`, and with masked rows where none of the cases has the only part that the dataset gives."""
        if self._collate_fn is not None:
            return batch
        cases = share.cases or (share.stand_in.case,)
        batch = self.data.with_its_only_part(batch, cases, share.shard)
        return with_case_mask(batch, (len(cases),), bool(share.draws), self.data.device)

    def _compare_ranks(self, current: Pass, clock_at_start: int) -> bool:
        """Does so after the first collective of a pass, or else at its end. False until then."""
        rank, world_size = self._ranks()
        clock = collectives_so_far(rank, world_size)
        had_collective = clock != clock_at_start
        if clock is None or not (had_collective or current.place.position == current.positions.stop):
            return False
        # Without a collective, this may be a pass that only this rank makes, and that a set_epoch will make up for.
        kind = "in step" if had_collective else "chosen" if current.is_chosen else "counted"
        epoch, cases_done = divmod(current.positions.start, len(self._entries))
        mine = f"epoch {epoch} from case {cases_done} on, {self._order()}"
        if other := differing_rank(f"loader/{self._cases_digest}/{self.batch_size}/{kind}", clock, mine):
            raise ConfigError(
                f"Rank {rank} takes {mine}, but rank {other[0]} takes {other[1]}. Some cases would come twice, and "
                "others never. Give all ranks the same seed and state, and call loader.set_epoch(epoch) on each before "
                "a pass. A loader that only one rank uses needs rank=0, world_size=1."
            )
        return True

    def _follow_dataset(self) -> None:
        if self.data.epoch_choice.number != self._followed_choice:
            self.set_epoch(self.data.epoch_choice.epoch)

    def _start_afresh(self) -> None:
        self._followed_choice = self.data.epoch_choice.number
        self._prefetcher.drop()

    def _batch_at(self, position: int, end: int | None = None) -> tuple[Share, Sample]:
        """Nothing is built ahead from the position `end` on."""
        share, following = self._share(position), list[Share]()
        while len(following) < self._prefetcher.depth and (position := self._after(position)) != end:
            following.append(self._share(position))
        build = functools.partial(build_batch, self.data, self._collate_fn)
        return share, self._prefetcher.batch(build, share, following)

    def _after(self, position: int) -> int:
        """Where the next batch begins."""
        left = len(self._entries) - position % len(self._entries)
        is_last = left <= self.batch_size or (self._drop_last and left < 2 * self.batch_size)
        return position + (left if is_last else self.batch_size)

    def _share(self, position: int) -> Share:
        count, (rank, world_size) = len(self._entries), self._ranks()
        if world_size % self._point_shards:
            raise ConfigError(
                f"point_shards: {self._point_shards} does not divide the {world_size} rank(s). Give a count that does."
            )
        epoch, start = divmod(position, count)
        order = _shuffled(count, self.data.config.seed, epoch) if self.shuffle else range(count)
        entries = map(self._entries.__getitem__, order[start : start + self.batch_size])
        draws = tuple(Draw(index, epoch, repeat) for index, repeat in entries)
        group, shard = divmod(rank, self._point_shards)
        return Share(draws[group :: world_size // self._point_shards], draws[0], Shard(shard, self._point_shards))

    def _order(self) -> str:
        return f"shuffled by seed {self.data.config.seed}" if self.shuffle else "in natural order"

    def _ranks(self) -> tuple[int, int]:
        """The job's are asked each time, since a loader may be made before its ranks are spawned."""
        manager = DistributedManager()
        return self._given_ranks or (manager.rank, manager.world_size)

    def __getstate__(self) -> dict[str, Any]:
        """Even a shallow copy goes through its epochs by itself."""
        return self.__dict__ | {"_passes": copy.copy(self._passes), "_prefetcher": copy.copy(self._prefetcher)}


@functools.lru_cache(maxsize=8)
def _shuffled(count: int, seed: int, epoch: int) -> tuple[int, ...]:
    return tuple(permutation(count, 0, count, random_key(seed, epoch, "order")).tolist())


def _check_dataset(data: object) -> None:
    kind = type(data)
    if not issubclass(kind, DoMINODataset):
        raise ConfigError(
            f"data: a Loader takes a DoMINODataset, not a {kind.__name__}. For some of the cases, give the dataset "
            "cases=[...]; for several stores, give it a list of them. Or use torch's DataLoader with "
            "collate_fn=dp.collate."
        )
    if kind.__getitem__ is not DoMINODataset.__getitem__ and kind.sample is DoMINODataset.sample:
        raise ConfigError(
            f"data: {kind.__name__} overrides __getitem__, which a Loader never calls. Make that change in a "
            "transform= or in sample(index, epoch), or use torch's DataLoader with collate_fn=dp.collate."
        )


def _check_subclass(data: DoMINODataset, needed: Mapping[str, bool]) -> None:
    parameters = inspect.signature(data.sample).parameters
    takes_any = any(own.kind is own.VAR_KEYWORD for own in parameters.values())
    for name in (name for name, is_needed in needed.items() if is_needed and name not in parameters and not takes_any):
        raise ConfigError(
            f"data: {type(data).__name__}.sample does not take {name}=, which case_weights or point_shards needs. "
            "Give it **options, and pass them on to the dataset's own."
        )


def _checked_shards(point_shards: int) -> int:
    if checked_count(point_shards, "point_shards") == 0:
        raise ConfigError("point_shards: 0 is too small. Give at least 1.")
    return int(point_shards)


def _checked_counts(weights: Any, names: Sequence[str]) -> list[int]:
    if isinstance(weights, Mapping):
        for name in set(weights).difference(names):
            raise ConfigError(f"case_weights: '{name}' is no case of the dataset. {suggest(name, names)}")
        weights = [weights.get(name, 1) for name in names]
    weights = [1] * len(names) if weights is None else plain(weights)
    if not isinstance(weights, list) or len(weights) != len(names):
        raise ConfigError(f"case_weights: {weights!r:.80} does not fit. Give a count for each of {len(names)} cases.")
    whole = [int(own) if isinstance(own, float) and own.is_integer() else own for own in weights]
    counts = [checked_count(own, "case_weights") for own in whole]
    if not 0 < sum(counts) <= max(_MOST_CASES_AN_EPOCH, len(names)):
        raise ConfigError(f"case_weights: they add up to {sum(counts):,}. Give 1 to {_MOST_CASES_AN_EPOCH:,} in all.")
    return counts


def _checked_ranks(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None and world_size == 1:
        return 0, 1
    if rank is None or world_size is None:
        raise ConfigError("rank, world_size: give both or neither. For all cases, give rank=0, world_size=1.")
    if checked_count(rank, "rank") >= checked_count(world_size, "world_size"):
        raise ConfigError(f"rank: {rank} does not fit world_size={world_size}. Ranks are numbered from 0.")
    return int(rank), int(world_size)
