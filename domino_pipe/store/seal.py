"""The seal of a local case: all its shards have one time of writing, which follows from the case's checksum.

Any later write, and most copies, break the seal. So a sealed case can be trusted without reading all its bytes.
"""

import os
import time
from collections.abc import Iterable

from domino_pipe.cases.case import Case

_PERIOD = 256  # seconds


def seal(paths: Iterable[str], checksum: str) -> None:
    now = int(time.time())
    moment = now - (now - _phase(checksum)) % _PERIOD
    for path in paths:
        os.utime(path, (moment, moment))


def is_sealed(case: Case) -> bool:
    moments = {array.file.state().written for array in case.arrays.values()}
    return len(moments) == 1 and moments.pop() % (_PERIOD * 10**9) == _phase(case.fingerprint) * 10**9


def _phase(checksum: str) -> int:
    return int(checksum[:8], 16) % _PERIOD
