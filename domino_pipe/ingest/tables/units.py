"""The units that a table states, and the factor to SI where that is certain."""

import math
import re

_LENGTHS = {"m": 1.0, "mm": 1e-3, "cm": 1e-2, "km": 1e3, "in": 0.0254, "inch": 0.0254, "ft": 0.3048}
_ROAD_SPEEDS = {
    **dict.fromkeys(("kmh", "kmh1", "kmhr", "kph", "kmph"), 1 / 3.6),
    **dict.fromkeys(("mph", "mih", "mihr", "milesh"), 0.44704),
    **dict.fromkeys(("kn", "kt", "kts", "knot", "knots"), 1852 / 3600),
}
_REFUSED = math.nan  # for a unit in which a solver may work too, or one that needs more than a factor

# By quantity, then by the unit's letters and digits: `km/h`, `km_h` and `KMH` are all "kmh".
_FACTORS = {
    "speed": {
        **dict.fromkeys(("ms", "ms1", "mps"), 1.0),
        **dict.fromkeys(("fts", "fps", "cms", "mms", "kms", "ins", "mmin", "ftmin", "fpm", "mach"), _REFUSED),
        **_ROAD_SPEEDS,
    },
    "density": {
        **dict.fromkeys(("kgm3", "gl"), 1.0),
        **dict.fromkeys(("gcm3", "gcc", "gml", "gm3", "kgl", "kgmm3", "tmm3", "lbft3", "lbmft3", "slugft3"), _REFUSED),
    },
    "length": _LENGTHS,
    "area": {spelling.format(name): size**2 for name, size in _LENGTHS.items() for spelling in ("{}2", "sq{}")},
    "angle": {"deg": 1.0, "rad": math.degrees(1)},
    "coefficient": dict.fromkeys(("counts", "cts", "percent"), _REFUSED),
}
SI_UNITS = {
    "speed": "m/s",
    "density": "kg/m3",
    "length": "m",
    "area": "m2",
    "angle": "degrees",
    "coefficient": "plain numbers",
}
_OTHER_UNITS = ("s", "pa", "kg", "percent")
_SYNONYMS = {
    **dict.fromkeys(("meter", "metre", "meters", "metres"), "m"),
    **dict.fromkeys(("kilometers", "kilometres"), "km"),
    **dict.fromkeys(("sec", "second"), "s"),
    **dict.fromkeys(("degree", "degrees", "degs"), "deg"),
    **dict.fromkeys(("radian", "radians", "rads"), "rad"),
    "hour": "h",
    "feet": "ft",
    "inches": "in",
    "per": "",
}
_RATIO = re.compile(r"(?<![\w/])(?!n/a\b)[^\W\d_]{1,10} ?/ ?[^\W\d_]{1,10}\^?\d?(?![\w/.])", re.IGNORECASE)
_BRACKETS = re.compile(r"(.*?)\s*([\[({])([^\[({]*)[\])}]")


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).replace("%", " percent").replace("°", " deg ")
    return [_SYNONYMS.get(word, word) for word in re.findall(r"[^\W_]+", spaced.casefold())]


def is_unit(text: str) -> bool:
    """Whether a cell holds a unit and nothing else."""
    bare = text.lstrip("# ")
    letters = "".join(_words(bare))
    is_known = letters in _OTHER_UNITS or any(letters in factors for factors in _FACTORS.values())
    return is_known or bool(_RATIO.fullmatch(bare.strip("[]()"))) or bool(re.fullmatch(r"\[\D*\]", bare))


def without_unit(name: str) -> str:
    """`U_inf [m/s]` gives `U_inf`. `Cd(f)` and `U[0]` stay whole."""
    found = _BRACKETS.fullmatch(name)
    if found and (is_unit(found[3]) or found[3] == "-" or (found[2] == "[" and not re.fullmatch(r"[\dxyz]", found[3]))):
        return found[1]
    return name


def stated_factor(label: str, quantity: str, *, is_name: bool = False) -> float | None:
    """The factor to SI of the unit in a column's name or in a cell; NaN if it is ambiguous, None if there is none."""
    bracketed = re.findall(r"[\[({]([^\])}]*)", label)
    for text in (*bracketed, label):
        words = _words(text)
        first = int(is_name and text is label)  # a column called `m` is no unit
        for start in range(first, len(words)):
            factor = _FACTORS[quantity].get("".join(words[start:]))
            if factor is not None:
                return factor
    if quantity == "coefficient":
        return None
    is_foreign = any(map(is_unit, bracketed)) or any(map(_RATIO.search, bracketed))
    return _REFUSED if is_foreign or (not is_name and label not in ("", "-", "[-]", "1")) else None


def is_certain(factor: float, quantity: str, mesh_scale: float) -> bool:
    """Lengths are compared with a mesh that states no unit: only `mesh_scale` can show that it ends in metres."""
    power = {"length": 1, "area": 2}.get(quantity)
    if power is None or factor == 1:
        return not math.isnan(factor)
    return math.isclose(factor, mesh_scale**power)
