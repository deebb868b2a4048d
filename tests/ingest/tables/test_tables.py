"""CSV as people, Windows and spreadsheets save it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import domino_pipe as dp
from domino_pipe.ingest.tables.numbers import Table
from domino_pipe.ingest.tables.rows import WantedCase


def speed_in(tmp_path, content, shared=False, name="run_7", file="t.csv", **about):
    (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    table = Table(tmp_path / file)
    if table.place("inlet_velocity") is None:
        return None
    return table.number("inlet_velocity", WantedCase(name, shared=shared, **about), "speed")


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


def test_commas_in_names_and_numbers_do_not_separate_a_table_of_semicolons(tmp_path):
    (tmp_path / "t.csv").write_text("speed, m/s;length, m\n37,25;1,5\n")
    found = Table(tmp_path / "t.csv")
    assert found.place("speed") is None  # its value would be 37
    assert found.number("speed, m/s", WantedCase("run_7"), "speed") == 37.25
    assert speed_in(tmp_path, "length,wheels,inlet_velocity\n1,2;3,40\n") == 40


@given(st.text(alphabet='0123.,;\t"\n\r e-#\0', max_size=30), st.booleans())
def test_fuzzed_tables_are_read_or_refused(tmp_path_factory, text, shared):
    try:
        assert isinstance(
            speed_in(tmp_path_factory.mktemp("fuzz"), "run,inlet_velocity\n" + text, shared), float | None
        )
    except dp.DataError as error:
        assert "t.csv" in str(error)


def table(text):
    """`|` ends a line, and V is the column of speeds."""
    return text.replace("|", "\n").replace("V", "inlet_velocity")


@pytest.mark.parametrize(
    ("name", "content", "about"),
    [
        ("run_1", ",geometry,V|0,run_1,40|1,run_2,2", {}),
        ("run_1", "id,run,V|0,1,40|1,2,2", {}),
        ("run_1", "design,run,V|2,1,40|1,2,2", {}),
        ("run_1", "id,label,V|0,Run 01,40|1,Run 02,2", {}),
        ("run_1", "id,file,V|0,stl/run_1.stl,40|1,stl/run_2.stl,2", {}),
        ("run_1", "name,parent,V|run_1,,40|run_2,run_1,2", {}),
        ("run_1", "case,twin,V|run_1,run_2,40|run_2,run_1,2", {}),
        ("run_1", "id,V|2,2|1.0,40", {}),
        ("run_1", "k,V|2,2|1,40", {"column": "k"}),
        ("run_1", "run,V|run_0,N/A|run_1,40", {}),
        ("run_1", "run,iteration,V|1,1,9|1,2,40|2,1,8|2,2,2", {}),
        ("run_1_v2", "n,case,V|1,run_1_v2,40|2,run_2_v2,2", {}),
        ("car2_run_7", "run,V|2,2|7,40", {}),
        ("shape_3", "shape,V|2,2|3,40", {}),
        ("yaw_-5", "case,V|yaw_5,2|yaw_-5,40", {}),
        ("2", ",case,V|1,2,40|2,3,2", {}),
        ("010", "case,V|8,2|10,40", {}),
        ("F_D_1", "Car Design,V|DrivAer_F_D_1,40|DrivAer_N_D_1,2", {"prefix": "DrivAer_"}),
    ],
)
def test_a_certain_row_is_taken(tmp_path, name, content, about):
    assert speed_in(tmp_path, table(content), True, name, **about) == 40


@pytest.mark.parametrize(
    ("name", "content", "shared", "about"),
    [
        ("run_1", ",V|0,1|1,2", True, {}),
        ("run_1", "length,V|1,1|2,2", False, {}),
        ("run_1", "id,geometry,V|0,run_2,1|1,run_3,2", True, {}),
        ("run_1", "id,geometry,V|0,car_1,1|1,car_2,2", True, {}),
        ("run_1", "case,design,V|1,2,1|2,1,2", True, {}),
        ("run_1", "case,parent,V|run_2,run_1,1|run_3,run_2,2", True, {}),
        ("run_1_v2", "run,V|1,1|2,2", True, {}),
        ("run_1_v2", "run,V|1,1|2,2", True, {"column": "run"}),
        ("suv_1", "id,V|1,1|2,2", True, {"namesake": "van_1"}),
        ("1", ",V|0,1|1,2", True, {}),
        ("run_1", "case,V|run_2,2", False, {}),
        ("run_1", "run,V|2,2", False, {}),
        ("run_1", "run,time,V|2,1,2|2,2,2", False, {}),
        ("suv", "case,V|van,2", False, {"others": frozenset({"suv", "van"})}),
        ("run_1", "time,V|1,1|2,2", True, {}),
        ("run_1", "time,V|2,1|1,2", False, {}),
    ],
)
def test_a_row_is_never_guessed(tmp_path, name, content, shared, about):
    with pytest.raises(dp.DataError, match=rf"t\.csv.*'{name}'"):
        speed_in(tmp_path, table(content), shared, name, **about)


@pytest.mark.parametrize(
    "content",
    [
        "# Coefficients|# dragDir : (1 0 0)|#|# Time   \tV   \tV(f)|1   \t9\t0|7   \t8\t0|9   \t40\t0",
        "# Time    Cm   V|1  0  9|7  0  8 |9  0  40",
        '"Time_Iter","Inner_Iter",   "rms[Rho]"  ,  "V"|0, 0, -1, 9|0, 7, -2, 8|0, 9, -3, 40',
        "Time [s];V|0,5;9|7;8|8,5;40",
        "id,name,design,V|0,Ahmed body,3,40",
        "baseline,V|run_1,40",
        "length,V|1,40|Exported on Monday",
    ],
)
def test_a_cases_own_table_gives_its_one_row_or_its_end(tmp_path, content):
    assert speed_in(tmp_path, table(content)) == 40


@pytest.mark.parametrize(
    ("content", "speed"),
    [
        ("run,V [m/s]|7,40", 40),
        ("run,V (km/h)|7,144", 40),
        ("run,V [mph]|7,100", 44.704),
        ("run,V|-,km/h|6,1|7,144", 40),
        ("run,V|1,[km h^-1]|6,1|7,144", 40),
        ("run,V|# ,kph|7,144", 40),
        (",km/h|run,V|7,144", 40),
        (",V|-,knots|run_7,36", 18.52),
        ("V|km/h|144", 40),
        ("run,V,unit|6,1,m/s|7,144,km/h", 40),
        ("run,V,V_unit|7,100,mph", 44.704),
    ],
)
def test_a_stated_speed_unit_is_converted(tmp_path, content, speed):
    assert speed_in(tmp_path, table(content)) == pytest.approx(speed)


@pytest.mark.parametrize(
    "content", ["run,V [ft/s]|7,1", "run,V|,furlong/h|7,1", "run,V [km/h]|,mph|7,1", "run,V [Pa]|7,1"]
)
def test_a_doubtful_unit_is_refused(tmp_path, content):
    with pytest.raises(dp.DataError, match=r"t\.csv: the unit of column"):
        speed_in(tmp_path, table(content))


def test_units_in_a_name_or_a_title(tmp_path):
    (tmp_path / "t.csv").write_text("# Speeds in km/h\nspeed_kmh,U_in,Area (mm²),yaw [deg]\n144,40,2e6,5\n", "utf-8")
    found, case = Table(tmp_path / "t.csv"), WantedCase("run_7")
    assert found.number("speed_kmh", case, "speed") == pytest.approx(40)
    assert found.number("yaw", case) == 5
    assert found.number("Area (mm²)", case, "area", mesh_scale=0.001) == pytest.approx(2)
    with pytest.raises(dp.DataError, match="unit"):  # the mesh may be in metres or in millimetres
        found.number("area", case, "area")
    with pytest.raises(dp.DataError, match=r"km/h.*raw\.accept=\[speed_unit\]"):
        found.number("U_in", case, "speed")
    assert found.number("U_in", case, "speed", accepted=["speed_unit"]) == 40


@pytest.mark.parametrize(
    "content",
    [
        '{"V": 40, "solver": "simpleFoam", "steady": true}',
        '{"flow": {"V": 4e1, "rho": 1.2}, "mesh": {"cells": [1, 2]}}',
        '{"V": {"value": 144, "unit": "km/h"}, "length": {"value": 1, "unit": "m"}}',
        '{"V": 144, "units": {"V": "km/h"}}',
        '[{"case": "run_6", "V": 1}, {"case": "run_7", "V": "40"}]',
        '{"run_7": {"V": 40}, "run_8": {"V": 1}}',
    ],
)
def test_json_is_a_table(tmp_path, content):
    assert speed_in(tmp_path, table(content), file="t.json") == pytest.approx(40)


@pytest.mark.parametrize(
    "content", ['{"a": {"V": 1}, "b": {"V": 2}}', '{"V": 1, "V": 2}', '{"V": true}', '{"V": NaN}', '{"V": 1', "1"]
)
def test_doubtful_json_is_refused(tmp_path, content):
    with pytest.raises(dp.DataError, match=r"t\.json"):
        speed_in(tmp_path, table(content), file="t.json")
