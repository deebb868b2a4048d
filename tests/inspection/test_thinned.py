"""`inspect` gives no coefficients for a surface whose cells add up to no force."""

from tests.helpers import command
from tests.shapes import egg_case, write_cases


def test_a_thinned_surface_gets_no_drag_or_lift(tmp_path):
    thinned = {name: own[::3] if "surface" in name else own for name, own in egg_case(1).items()}
    cases = write_cases(tmp_path / "cases", whole=egg_case(1), thinned=thinned)
    output = command("inspect", cases, "data.accept=[undeclared_scaling]", "forces.area=0.4")
    rows = {words[0]: words[-4:] for words in map(str.split, output.splitlines()) if words}
    assert rows["thinned"] == ["-"] * 4
    assert float(rows["whole"][0]) > 0
