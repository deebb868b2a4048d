"""What ranks tell each other of the cases that they prepared."""

import json

import pytest

import domino_pipe as dp
from tests.ingest.formats.cubes import cube, prepared


def test_findings_survive_their_journey_between_ranks(tmp_path, monkeypatch):
    """Ranks exchange JSON, in which a finding is a bare list."""
    monkeypatch.setattr("domino_pipe.ingest.prepare.gather_from_ranks", lambda value: [json.loads(json.dumps(value))])
    for name, scale in (("coarse", 0.5), ("pascals", 500)):
        (tmp_path / "raw" / name).mkdir(parents=True)
        mesh = cube()
        mesh["p"] = scale * mesh["p"]
        mesh.save(tmp_path / "raw" / name / "wall.vtp")
    with (
        pytest.warns(UserWarning, match=r"coarse: the highest Cp is 0\.5,"),
        pytest.raises(dp.DataError, match=r"1 of 2 cases.*\n- pascals: the highest Cp is 500,"),
    ):
        prepared(tmp_path / "raw/coarse")
