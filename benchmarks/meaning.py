"""Rewrites one solved case under random conventions, and checks that none of them silently changes its drag.

    python -m benchmarks.meaning --count 2000

Each combination is read as `prepare` reads it, twice: with the config that describes it, and with one declaration left
out or wrong. The solver's table is withheld, so that only physical sense can tell.
"""

import argparse
import functools
import json
import logging
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyvista as pv

import domino_pipe as dp
from domino_pipe.cases.forces import Reference
from domino_pipe.config.loading import load_config
from domino_pipe.ingest.checks.physics import findings_of, reading_notes
from domino_pipe.ingest.discovery.layout import find_raw_cases
from domino_pipe.ingest.formats.registry import readers_for
from domino_pipe.ingest.reading import read_raw_case

RUN = Path(dp.__file__).with_name("demo_data") / "run_2"
AREA, DENSITY = 0.112032, 1.225
SPEED_KEY, DENSITY_KEY = "raw.conditions.inlet_velocity", "raw.conditions.air_density"
CHOICES: dict[str, tuple[Any, ...]] = {
    "format": ("vtp", "vtu", "vtk", "vtm", "pvtp"),
    "geometry": ("stl", "stl", "ply", None),
    "volume": (True, False),
    "units": ("kinematic", "pascal", "absolute", "coefficient"),
    "shear_on": ("fluid", "wall"),
    "components": (True, False),
    "geometry_scale": (1.0, 1.0, 0.001),
    "mesh_scale": (1.0, 1.0, 0.001),
    "flow": ((0, 1), (0, 1), (0, -1), (1, 1), (1, -1), (2, 1), (2, -1)),  # its axis and sign
    "up": (0, 1),  # which of the other two axes
    "winding": ("inward", "outward", "mixed"),
    "pieces": (1, 2, 5),
    "half": (None, None, "all", "but the geometry"),
    "location": ("cells", "points"),
    "table": (None, "own", "semicolons", "km/h", "shared", "json"),
}
GOOD = ("same Cd", "refused", "named in a warning")


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


@functools.cache
def solved() -> tuple[Any, Any, Any, float, float]:
    """The STL, the surface, the volume, the speed, and the solver's own Cd."""
    meshes = [pv.read(RUN / name) for name in ("ahmed_2.stl", "boundary_2.vtp", "volume_2.vtu")]
    speed = np.genfromtxt(RUN / "geo_parameters_2.csv", delimiter=",", names=True)["inlet_velocity"]
    return *meshes, float(speed), float(np.genfromtxt(RUN / "force_mom_2.csv", delimiter=",", names=True)["cd"])


def write_case(root: Path, form: dict[str, Any], rng: random.Random) -> dict[str, Any]:
    """Returns the config that describes the files, by dotted keys."""
    folder = root / "run_2"
    folder.mkdir()
    stl, surface, volume, speed, _ = solved()
    (axis, sign), turn = form["flow"], np.zeros((3, 3))  # its rows are where x, y and z go
    across = [other for other in range(3) if other != axis]
    turn[0, axis], turn[2, across[form["up"]]] = sign, 1
    turn[1] = np.cross(turn[2], turn[0])
    factor = {"kinematic": 1.0, "coefficient": 2 / speed**2}.get(form["units"], DENSITY)
    gauge = 101325.0 if form["units"] == "absolute" else 0.0
    keys = {
        "raw.surface": f"wall.{form['format']}",
        "raw.volume": "flow.vtu" if form["volume"] else None,
        "raw.geometry": form["geometry"] and f"body.{form['geometry']}",
        "raw.wall_shear": ["tx", "ty", "tz"] if form["components"] else "t",
        "raw.pressure_units": form["units"].replace("absolute", "pascal"),
        "raw.reference_pressure": gauge,
        "raw.half_model": form["half"] and "xyz"[across[1 - form["up"]]],
        "raw.patches": ["body*"] if form["format"] == "vtm" else None,
        "forces.area": AREA,
        "forces.drag_direction": turn[0].tolist(),
        "forces.lift_direction": turn[2].tolist(),
        DENSITY_KEY: DENSITY if factor == DENSITY else 1.0,
    }
    keys |= {f"raw.{name}": form[name] for name in ("shear_on", "geometry_scale", "mesh_scale")}
    if form["geometry"]:
        shape = stl.clip("-y", origin=(0, 0, 0)).triangulate() if form["half"] == "all" else stl
        faces = np.array(_wound(shape.regular_faces.tolist(), form["winding"], rng))
        shape = pv.PolyData.from_regular_faces(shape.points @ turn / form["geometry_scale"], faces)
        shape.save(folder / keys["raw.geometry"])
    if form["volume"]:
        rows = volume.points[:, 1] > (0 if form["half"] else -np.inf)
        flow = pv.PolyData(volume.points[rows] @ turn / form["mesh_scale"]).cast_to_unstructured_grid()
        flow.point_data["p"] = volume["pMean"][rows].astype(float) * factor + gauge
        flow.point_data["U"] = volume["UMean"][rows] @ turn
        flow.save(folder / "flow.vtu", compression=None)

    shear = np.array(surface["wallShearStressMean"]) @ turn * factor * (1 if form["shear_on"] == "fluid" else -1)
    fields = dict(zip(("tx", "ty", "tz"), shear.T, strict=True)) if form["components"] else {"t": shear}
    fields["p"] = np.array(surface["pMean"], float) * factor + gauge
    centers = _centers()
    rows = np.flatnonzero(centers[:, 1] > (0 if form["half"] else -np.inf))
    points = np.array(surface.points) @ turn / form["mesh_scale"]
    shares = np.array_split(rows[np.argsort(centers[rows, rng.randrange(3)])], form["pieces"])
    _save_surface([_piece(points, share, fields, form, rng) for share in shares], folder / keys["raw.surface"])
    return keys | _write_table(folder, form["table"], speed)


@functools.cache
def _polygons() -> list[list[int]]:
    return [face.tolist() for face in solved()[1].irregular_faces]


@functools.cache
def _centers() -> np.ndarray:
    return np.array(solved()[1].cell_centers().points)


def _wound(faces: list[list[int]], winding: str, rng: random.Random) -> list[list[int]]:
    share = {"inward": 0.0, "outward": 1.0, "mixed": 0.3}[winding]
    return [face[::-1] if rng.random() < share else face for face in faces]


def _piece(points: np.ndarray, rows: np.ndarray, fields: dict, form: dict[str, Any], rng: random.Random) -> Any:
    """For point data, each polygon has corners of its own, so that the field itself stays the solver's."""
    faces = _wound([_polygons()[row] for row in rows], form["winding"], rng)
    sizes, corners = np.array(list(map(len, faces))), np.array([corner for face in faces for corner in face])
    if form["location"] == "points":
        points, corners, rows = points[corners], np.arange(len(corners)), np.repeat(rows, sizes)
    piece = pv.PolyData(points, faces=np.insert(corners, np.cumsum(sizes) - sizes, sizes))
    data = piece.point_data if form["location"] == "points" else piece.cell_data
    data.update({name: values[rows] for name, values in fields.items()})
    return piece


def _save_surface(pieces: list[Any], path: Path) -> None:
    if path.suffix == ".vtm":
        floor = pieces[0].scale(3)
        pv.MultiBlock({f"body{place}": piece for place, piece in enumerate(pieces)} | {"floor": floor}).save(path)
    elif path.suffix == ".pvtp":
        text = '<PPoints><PDataArray type="Float64" NumberOfComponents="3"/></PPoints>'
        for tag, data in (("PPointData", pieces[0].point_data), ("PCellData", pieces[0].cell_data)):
            widths = {name: array.size // len(array) for name, array in data.items()}
            arrays = (f'<PDataArray type="Float64" Name="{k}" NumberOfComponents="{n}"/>' for k, n in widths.items())
            text += f"<{tag}>{''.join(arrays)}</{tag}>"
        for place, piece in enumerate(pieces):
            piece.save(path.with_name(f"piece_{place}.vtp"), compression=None)
            text += f'<Piece Source="piece_{place}.vtp"/>'
        path.write_text(f'<VTKFile type="PPolyData"><PPolyData GhostLevel="0">{text}</PPolyData></VTKFile>\n')
    else:
        whole = pieces[0].append_polydata(*pieces[1:]) if pieces[1:] else pieces[0]
        (whole.cast_to_unstructured_grid() if path.suffix == ".vtu" else whole).save(path, compression=None)


def _write_table(folder: Path, layout: str | None, speed: float) -> dict[str, Any]:
    if layout is None:
        return {SPEED_KEY: speed}
    name, text = {
        "own": ("setup.csv", f"length,speed\n1.0,{speed}\n"),
        "semicolons": ("setup.csv", f"\ufeffLength; Speed [m/s]\r\n1,0;{speed}\r\n".replace(".", ",")),
        "km/h": ("setup.csv", f"speed,length\nkm/h,m\n{speed * 3.6},1.0\n"),
        "shared": ("../setup.csv", f",case,speed\n0,run_1,20\n1,run_2,{speed}\n2,run_3,60\n"),
        "json": ("setup.json", json.dumps({"inflow": {"speed": speed}})),
    }[layout]
    (folder / name).write_text(text, encoding="utf-8")
    return {"raw.tables": Path(name).name, SPEED_KEY: "speed"}


def mistakes(keys: dict[str, Any]) -> list[tuple[str, Any]]:
    """Each key with its default, or with another value that a user might give."""
    wrong = {
        "raw.pressure_units": ("kinematic", "pascal", "coefficient"),
        "raw.reference_pressure": (0.0, 101325.0),
        "raw.shear_on": ("fluid", "wall"),
        "raw.geometry_scale": (1.0, 0.001),
        "raw.mesh_scale": (1.0, 0.001),
        "raw.half_model": (None, "x", "y", "z"),
        "raw.normals": ("inward", "outward"),
        "raw.patches": (None, ["*"]),
        "forces.drag_direction": ([1, 0, 0], [-1, 0, 0], [0, 1, 0]),
        "forces.lift_direction": ([0, 0, 1], [0, 1, 0]),
        SPEED_KEY: (1.0, 30.0, 3.6 * solved()[3]),
        DENSITY_KEY: (1.0, 998.0),
    }
    return [(key, value) for key, values in wrong.items() for value in values if value != keys.get(key)]


def outcome(root: Path, keys: dict[str, Any], wrong_key: str | None = None) -> Outcome:
    try:
        config = load_config(None, keys)
        (source,) = find_raw_cases(root, config)
        case = read_raw_case(source, config, root)
        findings = reading_notes(case) + findings_of(case, config.forces)
        cd = Reference.of(case, config.forces).coefficients(case.info.loads)["cd"]
    except (dp.DataError, dp.ConfigError) as error:
        return Outcome("refused", str(error))
    said = " ".join(finding.text for finding in findings)
    if any(finding.is_refused for finding in findings):
        return Outcome("refused", said)
    if abs(cd / solved()[4] - 1) < 0.01:
        return Outcome("false warning" if said and wrong_key is None else "same Cd", said)
    if wrong_key is not None and wrong_key.rpartition(".")[2] in said:
        return Outcome("named in a warning", said)
    return Outcome("warned of something else" if said else "SILENTLY ANOTHER Cd", f"Cd {cd:.4g}. {said}")


def try_combination(seed: int) -> tuple[Outcome, Outcome, str]:
    """With the right config and with a wrong one; and a description."""
    rng = random.Random(seed)
    form = {name: rng.choice(values) for name, values in CHOICES.items()}
    with tempfile.TemporaryDirectory() as folder:
        keys = write_case(Path(folder), form, rng)
        key, value = rng.choice(mistakes(keys))
        right, wrong = outcome(Path(folder), keys), outcome(Path(folder), keys | {key: value}, key)
    return right, wrong, f"seed {seed}, {key}={value} for {keys.get(key)}, {form}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="that of the first combination")
    args = parser.parse_args()
    logging.disable()  # a wrong config leaves settings idle, and each would say so
    counts: Counter[tuple[str, str]] = Counter()
    with readers_for(1):
        for seed in range(args.seed, args.seed + args.count):
            right, wrong, description = try_combination(seed)
            for config, found, good in (("right", right, GOOD[:1]), ("wrong", wrong, GOOD)):
                counts[config, found.verdict] += 1
                if found.verdict not in good:
                    print(f"{config} config, {found.verdict}: {description}\n  {found.detail}", flush=True)
    for (config, verdict), count in sorted(counts.items()):
        print(f"{config} config: {count:,} {verdict}")
    return int(any(verdict not in GOOD for _, verdict in counts))


if __name__ == "__main__":
    sys.exit(main())
