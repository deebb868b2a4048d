"""The keys of a sample, and their padding. docs/keys.md defines them."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from domino_pipe.cases.case import PARTS
from domino_pipe.config.schema import DataConfig
from domino_pipe.errors import ConfigError, suggest
from domino_pipe.kernels.columns import ColumnPlan, Output

# Padding is harmless to a model that ignores the mask: areas have a logarithm, neighbours stand apart from their
# cell, normals have unit length, and geometry lies beyond any ball query. A vector's value is for its last axis.
GEOMETRY_PADDING = -100.0
_UP = (0.0, 0.0, 1.0)
POINT_KEYS: dict[str, dict[str, float | tuple[float, float, float]]] = {
    "surface": {
        "surface_mesh_centers": 0.0,
        "surface_normals": _UP,
        "surface_areas": 1.0,
        "pos_surface_center_of_mass": 0.0,
        "surface_mesh_neighbors": 1.0,
        "surface_neighbors_normals": _UP,
        "surface_neighbors_areas": 1.0,
        "surface_fields": 0.0,
        "surface_mask": False,
    },
    "volume": {
        "volume_mesh_centers": 0.0,
        "sdf_nodes": 1.0,
        "pos_volume_closest": _UP,
        "pos_volume_center_of_mass": 0.0,
        "volume_fields": 0.0,
        "volume_mask": False,
    },
    "geometry": {"geometry_coordinates": GEOMETRY_PADDING, "geometry_mask": False},
}
# These say which rows a sample holds. They are made only if they are asked for, and a new shape has none of them.
ROW_KEYS: dict[str, dict[str, float]] = {
    "surface": {"surface_source_rows": -1, "surface_part_ids": -1, "surface_weights": 0.0},
    "volume": {"volume_source_rows": -1, "volume_weights": 0.0},
}
GRAPH_KEYS = {part: (f"{part}_edges", f"{part}_edge_mask", f"{part}_core_mask") for part in PARTS}
# Edges are missing here, since their padding depends on the number of rows.
PADDING = {key: value for keys in POINT_KEYS.values() for key, value in keys.items()}
PADDING |= {**ROW_KEYS["surface"], **ROW_KEYS["volume"]}
PADDING |= {key: False for keys in GRAPH_KEYS.values() for key in keys[1:]}
PART_KEYS = {part: {*POINT_KEYS[part], *ROW_KEYS[part], *GRAPH_KEYS[part]} for part in PARTS}
EDGE_KEYS = {keys[0]: part for part, keys in GRAPH_KEYS.items()}
POSITION_KEYS = ("surface_mesh_centers", "surface_mesh_neighbors", "volume_mesh_centers")  # scaled by their boxes
MOTION_KEY = "rigid_motion"
_VOLUME_BOX_KEYS = ("volume_min_max", "grid", "sdf_grid")
_CASE_KEYS = ("global_params_values", "global_params_reference", "body_min_max", "surface_min_max")
FLOW_KEY, PACKED_FLOW_KEYS = "ideal_flow", ("packed_flow", "flow_levels")
SHIFT_KEY = "flow_shift"
FLOW_KEYS = (FLOW_KEY, *PACKED_FLOW_KEYS, SHIFT_KEY)
_GRID_KEYS = ("surf_grid", "sdf_surf_grid", "sdf_body_grid", *FLOW_KEYS)
ALL_KEYS = (*PADDING, *EDGE_KEYS, *_CASE_KEYS, *_GRID_KEYS, *_VOLUME_BOX_KEYS, "case_index")
RESERVED_KEYS = {*ALL_KEYS, MOTION_KEY}
DEFAULT_BODY_GRID = (73, 37, 37)


def chosen_keys(
    config: DataConfig, wanted: Iterable[str] | None, derived: Mapping[str, str | None] | None = None
) -> tuple[str, ...]:
    """The keys of a sample: those that are wanted with their masks and `case_index`, or all that the config gives.

    `derived` has the part of each key of the user's own.
    """
    derived = derived or {}
    known = (*ALL_KEYS, *derived)
    if wanted is None:
        wanted = set(known).difference(_not_by_default(config))
    names = {wanted} if isinstance(wanted, str) else set(wanted)
    for name in names.difference(known):
        raise ConfigError(f"keys: '{name}' is no key of a batch. {suggest(name, known)}")
    if "geometry_coordinates" in names:
        names.add("geometry_mask")
    for part, (edges, edge_mask, core_mask) in GRAPH_KEYS.items():
        if config.graph is None and (of_a_graph := names.intersection(GRAPH_KEYS[part])):
            raise ConfigError(f"keys: '{min(of_a_graph)}' needs a graph. Set data.graph={{neighbors: 6, halo: 3}}.")
        if names & PART_KEYS[part] or part in map(derived.get, names):
            names |= {f"{part}_mask", core_mask} if config.graph else {f"{part}_mask"}
        if names & {edges, edge_mask}:
            names |= {edges, edge_mask}
    return tuple(key for key in known if key in names or key == "case_index")


def _not_by_default(config: DataConfig) -> list[str]:
    keys = [*FLOW_KEYS, *ROW_KEYS["surface"], *ROW_KEYS["volume"]]
    keys += [] if config.body_grid else ["sdf_body_grid"]
    keys += [] if "volume" in config.parts else _VOLUME_BOX_KEYS
    return keys + ([] if config.graph else [*GRAPH_KEYS["surface"], *GRAPH_KEYS["volume"]])


def parts_of(keys: Collection[str]) -> tuple[str, ...]:
    """The parts of which any per-point key is among `keys`."""
    return tuple(part for part in PARTS if POINT_KEYS[part].keys() & keys)


def column_plan(outputs: Sequence[Output], keys: Collection[str]) -> ColumnPlan:
    """For those of a table's outputs that `keys` names, or its first if they name only the mask."""
    wanted = [output for output in outputs if output.name in keys] or outputs[:1]
    return ColumnPlan([output._replace(padding=PADDING.get(output.name, 0.0)) for output in wanted])
