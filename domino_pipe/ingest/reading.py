"""Reads the files of one raw case, and hands what they hold to the chain."""

from pathlib import Path

import numpy as np

from domino_pipe.cases.case import PARTS, Case, CaseInfo
from domino_pipe.cases.directions import axes_of
from domino_pipe.cases.forces import Reference
from domino_pipe.config.schema import Config, RawConfig, as_tuple
from domino_pipe.errors import DataError
from domino_pipe.ingest.chain import Chain
from domino_pipe.ingest.checks.declared import with_accepted
from domino_pipe.ingest.discovery.layout import ROLES, RawCase
from domino_pipe.ingest.formats.registry import read_segments
from domino_pipe.ingest.parts import array_names, check_units, read_joined_triangles, surface_of, volume_of
from domino_pipe.ingest.patches import check_patches_took_effect, tunnel_notes
from domino_pipe.ingest.source import Block, Request, Source
from domino_pipe.ingest.tables.conditions import read_case_info
from domino_pipe.runtime.profiling import profile
from domino_pipe.store.shuffling import ArraySink


@profile
def read_raw_case(found: RawCase, config: Config, scratch: Path, sink: ArraySink | None = None) -> Case:
    """The case in memory, with rows in the source's order. With a `sink`, its volume is shuffled into that instead.

    Segments that VTK must read are joined in the folder `scratch`.
    """
    with found.faults_named():
        return with_accepted(_read(found, config, scratch / f"{found.name}.zarr", sink), config.raw.accept)


def _read(found: RawCase, config: Config, scratch: Path, sink: ArraySink | None) -> Case:
    raw = config.raw
    files = _files_by_role(found, raw)
    origin = found.folder if raw.folders is not None else (files["surface"] or files["volume"])[0]
    case = Case(found.name, str(origin), {}, read_case_info(found, config))
    chain = Chain(
        case, raw.half_model, raw.normals, raw.drop_invalid_rows, "raw", raw.volume_share, raw.seed, sink, raw.accept
    )

    def load(part: str) -> Source:
        wanted = {other: array_names(raw, other) for other in PARTS if files[other] == files[part]}
        request = Request(wanted, raw.location, as_tuple(raw.patches), is_planar=case.span_axis is not None)
        source = read_segments(files[part], request, scratch)
        (density, *_) = case.info.conditions.get("air_density", [None])
        for held in wanted:
            check_units(source, raw, held, density, str(files[part][0]))
        case.info.warnings += source.warnings
        if source.is_reordered:
            case.info.provenance["is_reordered"] = True
        if any(block.rows_are_points for block in source.blocks):
            case.info.provenance["volume_rows_are_points"] = True
        return source

    source = surface = shear = None
    if files["surface"]:
        source = load("surface")
        if files["shear_file"]:
            request = Request(dict.fromkeys(PARTS, as_tuple(raw.wall_shear)), raw.location)
            shear = read_segments(files["shear_file"], request, scratch)
        surface = surface_of(source, raw, str(files["surface"][0]), shear)
        if surface.span_axis is not None:
            _turn_into_plane(case, read_case_info(found, config, surface.span_axis))
    blocks = source.blocks_of("surface") if source and source.names_patches else []
    patches = [Block("surface", name=block.name, patch=block.patch) for block in blocks]
    if not files["geometry"]:  # a geometry shows whether they belong
        case.info.warnings += tunnel_notes(blocks, as_tuple(raw.patches))
    del blocks
    source = source if files["surface"] == files["volume"] else None
    triangles = read_joined_triangles(files["geometry"], raw, axes_of(case)) if files["geometry"] else None
    chain.add_body(triangles, str((files["geometry"] or files["surface"])[0]), surface)
    if surface is None and case.span_axis is not None:
        _turn_into_plane(case, read_case_info(found, config, case.span_axis))
    elif surface is not None and case.span_axis is None:
        _check_is_no_plane_of_flow(case, config, str(files["surface"][0]))
    if triangles is None:  # a solver may wind all its faces either way, and that is no defect
        defects = case.info.geometry["defects"]
        rewound = defects["rewound_triangles"]
        defects["rewound_triangles"] = min(rewound, len(case.arrays["stl_areas"]) - rewound)
    if raw.patches:
        check_patches_took_effect(as_tuple(raw.patches), patches, case.info, files["surface"], files["geometry"])
    del triangles, surface, shear  # so that they are not in memory beside the volume

    if files["volume"]:
        volume = volume_of(source or load("volume"), raw, str(files["volume"][0]), case.span_axis)
        del source
        chain.add_part(volume)
    return case


def _turn_into_plane(case: Case, in_plane: CaseInfo) -> None:
    """Only the files say that a case is 2-D, and its conditions were read before them."""
    case.info.conditions, case.info.force_reference = in_plane.conditions, in_plane.force_reference


def _check_is_no_plane_of_flow(case: Case, config: Config, origin: str) -> None:
    """A flat surface along the flow is a body only as a plate with friction and a given reference area."""
    sides = np.ptp(case.info.geometry["bounds"], axis=0)
    if sides.min() > 1e-6 * sides.max() or (config.raw.wall_shear and config.forces.area is not None):
        return
    if abs(Reference.of(case, config.forces).axes[0, sides.argmin()]) < 1e-6:
        raise DataError(
            f"{origin}: it is one plane along the flow, as the volume of a 2D flow is. For such a flow, point "
            "raw.surface at its wall's lines, and raw.volume at this file. For a flat plate, set raw.wall_shear and "
            "forces.area."
        )


def _files_by_role(found: RawCase, raw: RawConfig) -> dict[str, list[Path]]:
    """Refuses a case that lacks one that it needs."""
    files = {role: found.files(role) for role in ROLES}
    if not files["surface"] and not files["volume"]:
        raise DataError(
            f"{found.folder}: '{found.name}' has no file that matches raw.surface ({raw.surface}) or raw.volume "
            f"({raw.volume}). Add one, or remove the case."
        )
    if not files["surface"] and not files["geometry"]:
        raise DataError(
            f"{found.folder}: '{found.name}' has a volume but no geometry. "
            f"Add an STL that matches raw.geometry ({raw.geometry})."
        )
    if files["surface"] and raw.shear_file and not files["shear_file"]:
        raise DataError(
            f"{files['surface'][0]}: no file matches raw.shear_file for '{found.name}'. Add it, or remove the case."
        )
    return files
