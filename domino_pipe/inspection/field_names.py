"""Guesses which arrays hold which fields, by the names that OpenFOAM, Fluent, STAR-CCM+ and SU2 give them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from domino_pipe.errors import listing
from domino_pipe.inspection.draft import Draft

# Matched against a name's letters and digits, in lower case, less any word for a time average.
_KINDS = {
    "pressure": (1, r"p|(static|absolute|gauge)?pressure(static|pa)?"),
    "cp": (1, r"cp|pressurecoeff\w*|coefpressure|staticpcoeff"),
    "shear": (3, r"wallshear(stress)?(pa)?|tau(w|wall)?|wss|skinfriction"),
    "cf": (3, r"cf|skinfrictioncoeff\w*"),
    "velocity": (3, r"u|velocity(ms)?"),
    "momentum": (3, r"momentum"),
    "nut": (1, r"nut"),
}
_AVERAGE = re.compile(r"mean(of)?|(time)?averaged?|avg|trim|monitor")
_COMPONENT = re.compile(r"([xyz])(.+)|(.+)([xyzijk012])")


def find_field(widths: Mapping[str, int], kind: str) -> Any:
    """The array of that kind, or its three components in order, or None. Time averages win over snapshots."""
    width, pattern = _KINDS[kind]
    found: list[tuple[bool, Any]] = []
    components: dict[tuple[bool, str], dict[int, str]] = defaultdict(dict)
    for name in sorted(widths, key=len):
        plain, averages = _AVERAGE.subn("", re.sub(r"[\W_]", "", name.lower()))
        split = _COMPONENT.fullmatch(plain)
        if widths[name] == width and re.fullmatch(pattern, plain):
            found.append((not averages, name))
        elif widths[name] == 1 and width == 3 and split and re.fullmatch(pattern, split[2] or split[3]):
            axis = "xyzijk012".index(split[1] or split[4]) % 3
            components[not averages, split[2] or split[3]][axis] = name
    for (is_snapshot, _), names in components.items():
        if len(names) == 3:
            found.append((is_snapshot, [names[axis] for axis in range(3)]))
    return min(found, key=lambda item: item[0], default=(True, None))[1]


def guess_surface_fields(draft: Draft, widths: Mapping[str, int]) -> None:
    """Pressure and shear must both be dimensional, or both be coefficients."""
    pressure, cp, shear, cf = (find_field(widths, kind) for kind in ("pressure", "cp", "shear", "cf"))
    if cp and (not pressure or (cf and not shear)):
        pressure, shear, unusable = cp, cf, shear
        draft.guess("raw.pressure_units", "coefficient", f"{cp} is named as a coefficient.")
    else:
        unusable = cf
    _name(draft, "raw.pressure", pressure, widths)
    if shear:
        draft.guess("raw.wall_shear", shear, "by name.")
    elif unusable:
        cause = f"of {pressure} and {unusable}, only one is a coefficient, and no key can say so"
        draft.ask("raw.wall_shear", None, f"friction is left out of the forces: {cause}. Export both alike.")
    else:
        draft.ask("raw.wall_shear", None, "friction is left out of the forces: no array is named like a shear vector.")


def guess_volume_fields(draft: Draft, widths: Mapping[str, int]) -> None:
    pressure, cp, velocity = (find_field(widths, kind) for kind in ("pressure", "cp", "velocity"))
    if not velocity and find_field(widths, "momentum") and not draft.is_settled("raw.velocity"):
        cause = "it holds momentum, and no key can divide that by the density"
        draft.ask("raw.volume", None, f"{draft.values['raw.volume']} is left out: {cause}. Export the velocity.")
        return
    _name(draft, "raw.velocity", velocity, widths)
    surface_is_cp = draft.values.get("raw.pressure_units") == "coefficient"
    if cp and (surface_is_cp or not pressure):
        pressure = cp
        draft.guess("raw.volume_pressure_units", "coefficient", f"{cp} is named as a coefficient.")
    elif surface_is_cp:
        draft.ask("raw.volume_pressure_units", "kinematic", f"the units of {pressure}: kinematic or pascal.")
    _name(draft, "raw.volume_pressure", pressure, widths)
    draft.guess("raw.turbulent_viscosity", find_field(widths, "nut"), "by name.")


def _name(draft: Draft, key: str, found: Any, widths: Mapping[str, int]) -> None:
    choices = listing((f"{name} ({width})" for name, width in widths.items()), 40)
    if found:
        draft.guess(key, found, f"by name, among: {choices}.")
    else:
        draft.ask(key, "unknown", f"no name is a usual one. Choose from: {choices}.")
