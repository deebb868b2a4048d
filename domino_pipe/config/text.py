"""Text files as editors and spreadsheets save them."""

import math
from pathlib import Path

from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    """The file's text with Unix line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252.

    Raises:
        OSError: The file cannot be read, or is in none of those encodings.
    """
    # The library's own ranking prefers what reads like prose, which tables do not. So the first valid encoding wins.
    readings = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not readings:
        raise OSError("it is not text in UTF-8, UTF-16, UTF-32 or Windows-1252")
    text = str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ").lstrip("\ufeff").rstrip("\x1a")
