"""Text comes back as it was saved."""

import random

import pytest

from domino_pipe.config.text import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_short_and_long_texts_in_each_encoding(tmp_path, encoding):
    generator = random.Random(0)
    pieces = ["run", ",", ";", "\n", "1.5", "m²", "°C", "größe ", "µ ", "€", "é ", "#", "[", "coding: cp1252 "]
    for length in [0, 1, 2, 3, 5, 8, 13, 40, 2000] * 8:
        text = "".join(generator.choices(pieces, k=length))
        (tmp_path / "t.csv").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read_text(tmp_path / "t.csv") == text
