"""Which epoch each pass of a loader takes, and where the loader stands. Nothing here builds a batch.

A position counts the cases that were handed out since the start of epoch 0, over all ranks.
"""

from dataclasses import dataclass
from typing import NamedTuple

_FREE_PEEKS = 2  # so many passes in a row may end at their first batch, and leave their epoch for the next pass


class Place(NamedTuple):
    epoch: int  # after an epoch's last batch, it is still that epoch until the pass ends
    position: int


@dataclass
class Pass:
    number: int  # in the order in which the iterators were made
    newest: int  # the number of the newest iterator when this pass began
    choice: int  # how often the epoch had been chosen by then
    is_chosen: bool  # false if the pass just follows the one before it
    positions: range
    place: Place


class Passes:
    """Each pass takes the next epoch, but a peek at a first batch takes none, so that ranks stay in step."""

    def __init__(self, cases: int) -> None:
        self._cases = cases
        self.place = Place(0, 0)
        self._next = range(cases)  # the positions of the next pass
        self._resumed: Place | None = None
        self._is_chosen = False
        self._iterators = self._choices = self._peeks = 0
        self._latest: Pass | None = None
        self._running: Pass | None = None  # an open pass that has gone beyond its first batch

    def choose_epoch(self, epoch: int) -> None:
        """The epoch that was just resumed stays where it was resumed."""
        if self._resumed is not None and self._resumed.epoch != epoch:
            self._resumed = None
        self._move_to(self._resumed or Place(epoch, epoch * self._cases), epoch)

    def resume(self, place: Place) -> None:
        self._resumed = place
        self._move_to(place, place.position // self._cases)

    def new_iterator(self) -> int:
        self._iterators += 1
        return self._iterators

    def begin(self, number: int) -> Pass:
        """At the iterator's first batch, and no sooner: Lightning sets the epoch after it has made the iterator."""
        latest = self._latest
        is_alongside = latest is not None and latest.number < number <= latest.newest  # as in zip(loader, loader)
        if latest is not None and is_alongside:
            self._use_up_epoch(latest)
        self._latest = Pass(number, self._iterators, self._choices, self._is_chosen, self._next, self.place)
        self._peeks += 1
        if is_alongside or self._peeks > _FREE_PEEKS:
            self._use_up_epoch(self._latest)
        return self._latest

    def hand_out(self, current: Pass, position: int) -> None:
        """`position` is the one after the batch."""
        self._advance(current, Place(current.positions.start // self._cases, position))

    def go_on(self, current: Pass) -> None:
        """The user has come back for more, so this pass is more than a peek."""
        if current.choice == self._choices:
            self._use_up_epoch(current)
            self._peeks, self._running = 0, current

    def finish(self, current: Pass) -> None:
        self.go_on(current)
        self._advance(current, Place(current.positions.stop // self._cases, current.positions.stop))

    def close(self, current: Pass) -> None:
        """Whether it was finished or abandoned."""
        if self._running is current:
            self._running = None
        elif self._running is not None:  # a peek from within another pass
            self.place = self._running.place

    def _advance(self, current: Pass, place: Place) -> None:
        current.place = place
        if current.choice == self._choices:
            self.place = place

    def _use_up_epoch(self, current: Pass) -> None:
        end = current.positions.stop
        if self._next.stop <= end:
            self._next, self._resumed, self._is_chosen = range(end, end + self._cases), None, False

    def _move_to(self, place: Place, epoch: int) -> None:
        """Passes that are open go on with their own epochs, but no longer move the loader."""
        self.place, self._next = place, range(place.position, (epoch + 1) * self._cases)
        self._is_chosen, self._peeks, self._latest, self._running = True, 0, None, None
        self._choices += 1

    def __getstate__(self) -> dict[str, object]:
        """A copy has no open pass."""
        return self.__dict__ | {"_latest": None, "_running": None}
