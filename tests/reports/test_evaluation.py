"""The HTML report."""

import re

from tests.helpers import TINY, command, table_of
from tests.shapes import curated_case, write_cases


def test_the_report_is_self_contained_and_text_stays_text(scores, tmp_path):
    page = (scores / "report.html").read_text()
    assert page.count('src="data:image/png') == 8 and not re.search(r"https?://|<script|<link", page)
    folder = write_cases(tmp_path / "cases", **{"=1+<script>$x_$": curated_case(), "b": curated_case(1, volume=0)})
    command("train", folder, "--out", tmp_path / "run", *TINY, "train.steps=1")
    command("evaluate", tmp_path / "run", folder, "--out", tmp_path / "out", "--split", "all")
    assert "=1+&lt;script&gt;" in (page := (tmp_path / "out/report.html").read_text()) and "<script" not in page
    assert table_of(tmp_path / "out/cases.csv")[0]["case"] == "'=1+<script>$x_$"
