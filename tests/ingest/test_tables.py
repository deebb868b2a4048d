"""CSV as people, Windows and spreadsheets save it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import domino_pipe as dp
from domino_pipe.ingest.tables import Table


def speed_in(tmp_path, content, shared=False):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    table = Table(tmp_path / "t.csv")
    return None if table.place("inlet_velocity") is None else table.number("inlet_velocity", "run_7", None, shared)


@pytest.mark.parametrize(
    "content",
    [
        "\ufefflength,inlet_velocity\r\n1.5,37.25\r\n",
        "length;inlet_velocity\n1,5;37,25\n",
        " Length , Inlet Velocity \n 1.5 , 37.25 \n\n,\n",
        "length\tINLET_VELOCITY\r1.5\t3.725E+01".encode("utf-16"),
        "sep=;\nlänge;inlet_velocity;;\n1,5;37,25;;".encode("cp1252"),
        'Parameters of run 7\n\n"length","inlet_velocity"\n"1,5","37,25"\n',
        "inlet_velocity\n37,25\n",
        "# length,inlet_velocity\n1.5,+37.25\n# the end\n",
        "run,inlet_velocity\n6,1\n007,37.25\n17,2\n",
        "inlet_velocity,Run ID\n1,6\n37.25,7\n",
        "length,inlet_velocity\nm,m/s\n1.5,37.25\n",
        "case,inlet_velocity\nRUN_7,37.25\nrun_17,2\n",
        "ratio,inlet_velocity\n#DIV/0!,37.25\n",
    ],
)
def test_every_table_gives_the_same_value(tmp_path, content):
    assert speed_in(tmp_path, content) == 37.25


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("length,inlet_velocity\n1,5,37,25\n", "line 2 has 4 values"),
        ("length,width,inlet_velocity\n1,2,\n", "no number"),
        ("length,inlet_velocity\n1,nan\n", "no number"),
        ("length,inlet_velocity\n1,40 km/h\n", "no number"),
        ("length;inlet_velocity\n1,5;1.234\n", "thousands"),
        ("inlet_velocity,Inlet Velocity\n1,2\n", "2 columns"),
        ("run,inlet_velocity\n7,1\n7,2\n", "2 rows"),
        ("run,inlet_velocity\n5,1\n6,2\n", "0 rows"),
        ("inlet_velocity\n", "no header"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, content, message):
    with pytest.raises(dp.DataError, match=rf"t\.csv.*{message}"):
        speed_in(tmp_path, content)


@given(st.text(alphabet='0123.,;\t"\n\r e-#\0', max_size=30), st.booleans())
def test_fuzzed_tables_are_read_or_refused(tmp_path_factory, text, shared):
    try:
        assert isinstance(
            speed_in(tmp_path_factory.mktemp("fuzz"), "run,inlet_velocity\n" + text, shared), float | None
        )
    except dp.DataError as error:
        assert "t.csv" in str(error)
