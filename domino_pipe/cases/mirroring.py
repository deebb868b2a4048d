"""How a named field or condition changes when its case is mirrored in a coordinate plane.

A scalar stays. A polar vector, such as a velocity, changes the sign of its component normal to the plane. An axial
vector, such as the vorticity, changes the signs of the other two. Only the name says which kind a quantity is.
"""

import re
from collections.abc import Collection

from domino_pipe.cases.fields import Field
from domino_pipe.config.findings import refuse_unless_accepted

Signs = tuple[int, ...]  # for each component, 1 or -1: the image is the value times this

# These match names in lower case, without separators and without the marks of a time average.
_SCALARS = re.compile(
    r"(static|total|dynamic|absolute|reference)?(p|pressure|cp|pressurecoefficient|pcoeff)(prime2|rms)?|cpt|prgh|ptotal"
    r"|(inlet|freestream|wall|air|static|total)?(t|temperature|rho|density|speed|velocity|mach|machnumber)|uinf"
    r"|k|tke|turbulent(kinetic)?energy|omega|epsilon|turbulenceintensity|nut|nutilda|mut|alphat|nu|mu"
    r"|(turbulent|eddy|kinematic|dynamic)?viscosity|re|reynolds(number)?|yplus|walldistance|q|qcriterion|lambda2"
    r"|(wall)?heatflux|mag(u|vorticity|wallshearstress)|.+magnitude"
)
_POLAR_VECTORS = re.compile(
    r"u|(inlet|freestream|wall)?velocity|(wall)?shear(stress)?|tau|cf|skinfriction(coefficient)?|force|momentum"
    r"|(heat)?flux|grad(p|t|k)|(pressure|temperature)gradient|normals?|displacement|gravity"
)
_AXIAL_VECTORS = re.compile(r"vorticity|curlu?|angularvelocity|torque|moment")
_PSEUDOSCALARS = re.compile(r"helicity")


def known_signs(name: str, width: int, axis: int) -> Signs | None:
    """The signs of a quantity with `width` components, for a plane normal to `axis`. None if its name does not tell."""
    word = re.sub(r"mean|trim|(time)?averaged?|avg|[^a-z0-9]", "", name.lower())
    if width == 3:
        return _vector_signs(word, axis)
    if width != 1:
        return None
    if _SCALARS.fullmatch(word):
        return (1,)
    if _PSEUDOSCALARS.fullmatch(word):
        return (-1,)
    whole = _vector_signs(word[:-1], axis) if word.endswith(("x", "y", "z")) else None  # a component, such as Uy
    return whole and (whole["xyz".index(word[-1])],)


def mirror_signs(name: str, width: int, axis: int, accepted: Collection[str], section: str, remedy: str) -> Signs:
    """As `known_signs`, but an unknown quantity is refused unless `{section}.accept` lists `mirrored_fields`.

    Raises:
        DataError: With `remedy`, the caller's sentence on how to do without the mirror.
    """
    if (signs := known_signs(name, width, axis)) is not None:
        return signs
    if width == 3:
        guess, exception = "mirror as a velocity does", "an axial vector, such as the vorticity"
    else:
        guess, exception = "keep its sign", "an angle of yaw, or a component of a vector or a tensor"
    text = f"'{name}' would {guess} in the mirror image in {'xyz'[axis]}, which is wrong if it is {exception}. {remedy}"
    refuse_unless_accepted("mirrored_fields", accepted, text, section)
    return polar_signs(width, axis)


def field_signs(field: Field, axis: int, accepted: Collection[str], section: str, remedy: str) -> Signs:
    """As `mirror_signs`. A standard field is known, whatever its source calls it."""
    if field.raw_key is not None:
        return polar_signs(len(field.columns), axis)
    return mirror_signs(field.source_name or field.name, len(field.columns), axis, accepted, section, remedy)


def polar_signs(width: int, axis: int) -> Signs:
    """The signs of a scalar, or of a polar vector such as a position."""
    return tuple(-1 if width == 3 and place == axis else 1 for place in range(width))


def _vector_signs(word: str, axis: int) -> Signs | None:
    if _POLAR_VECTORS.fullmatch(word):
        return polar_signs(3, axis)
    if _AXIAL_VECTORS.fullmatch(word):
        return tuple(-sign for sign in polar_signs(3, axis))
    return None
