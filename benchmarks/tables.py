"""The benchmarks' results as a table and a chart."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

_SAMPLES = {
    "surface": ("surface", "surface points, drawn uniformly"),
    "surface_by_area": ("surface", "surface points, drawn by area"),
    "volume": ("volume", "volume points"),
}


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def size(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def lead(ours: float, peer: float) -> str:
    return f"{times(peer / ours)} faster" if ours <= peer else f"{times(ours / peer)} the time"


def batch_times(found: dict) -> dict[str, float]:
    return {
        "A batch, cache filled ahead": found["filled"]["warm"],
        "Filled ahead, page cache dropped": found["filled"]["cold"],
        "A later batch, nothing filled ahead": found["unfilled"]["later"],
        "The very first batch of a new case": found["unfilled"]["first"],
    }


def _batch_rows(found: dict) -> list[list[str]]:
    peer, filled, fill, many = found.get("peer"), found["filled"], found["fill"], found["many_cases"]
    rows = [
        [name, duration(ours), duration(peer["batch"]), f"{times(peer['batch'] / ours)} faster"]
        if peer
        else [name, duration(ours), f"{duration(filled['copy'])} (copy)", f"{times(ours / filled['copy'])} the copy"]
        for name, ours in batch_times(found).items()
    ]

    def beside_peer(name: str, ours: float, key: str, unit: object, ratio: object) -> list[str]:
        return [name, unit(ours), unit(peer[key]), ratio(ours / peer[key])] if peer else [name, unit(ours), "", ""]

    return [
        *rows,
        [
            "A filled batch, against a plain copy of its " + size(filled["batch_bytes"]),
            duration(filled["warm"]),
            duration(filled["copy"]),
            f"{times(filled['warm'] / filled['copy'])} the time",
        ],
        beside_peer(
            "Filling a case's cache ahead",
            fill["seconds"],
            "batch",
            duration,
            lambda ratio: f"{ratio:.2f} of PhysicsNeMo's batches",
        ),
        beside_peer(
            "Peak private memory, cache filled ahead",
            filled["peak_memory"],
            "peak_memory",
            size,
            lambda ratio: f"1/{1 / ratio:.1f}",
        ),
        beside_peer(
            "Peak private memory, from a new case on",
            found["unfilled"]["peak_memory"],
            "peak_memory",
            size,
            lambda ratio: f"1/{1 / ratio:.1f}",
        ),
        beside_peer(
            "Of which imports and compiled code", found["unfilled"]["idle_memory"], "idle_memory", size, lambda _: ""
        ),
        [
            "Private memory after 10 cases, and after 1,000",
            f"{size(many['after_10'])}, {size(many['after_all'])}",
            "",
            f"{many['open_files']} open files",
        ],
        beside_peer(
            "Compilation, once per installation", found["compilation"]["seconds"], "compilation", duration, lambda _: ""
        ),
        ["Reads and bytes for a filled batch", f"{filled['reads']:.1f}, {size(filled['read_bytes'])}", "", ""],
        ["A case's files, store and cache together", str(fill["files"]), "", ""],
        [
            "The filled cache, against the store",
            size(fill["cache_bytes"]),
            size(fill["store_bytes"]),
            times(fill["cache_bytes"] / fill["store_bytes"]),
        ],
    ]


def _against_peer(name: str, ours: float, peer: float | None) -> list[str]:
    return [name, duration(ours), duration(peer), lead(ours, peer)] if peer else [name, duration(ours), "", ""]


def _against_floor(name: str, ours: float, floor: float) -> list[str]:
    return [name, duration(ours), duration(floor), f"{times(ours / floor)} the time"]


def _box_rows(found: dict) -> list[list[str]]:
    figures = batch_times(found) | {"Filling a case's cache ahead": found["fill"]["seconds"]}
    peer = found.get("peer", {}).get("batch")
    return [_against_peer(f"Plain box: {name[0].lower()}{name[1:]}", ours, peer) for name, ours in figures.items()]


def _sample_rows(found: dict) -> list[list[str]]:
    rows = []
    for kind, (part, name) in _SAMPLES.items():
        ours, peer = found[kind], found.get(f"peer_{part}", {})
        rows += [
            _against_peer(f"{found['points']:,} {name}, against `MeshReader`", ours["warm"], peer.get("recipe")),
            _against_peer("... against it with every column stored ready", ours["warm"], peer.get("cloud")),
            _against_floor(f"... against a plain copy of its {size(ours['bytes'])}", ours["warm"], ours["copy"]),
            _against_floor("... page cache dropped, against one read of as much", ours["cold"], ours["consecutive"]),
            [
                "... its cache, against the store",
                *(size(ours["cache_bytes"]), size(ours["store_bytes"])),
                times(ours["cache_bytes"] / ours["store_bytes"]),
            ],
        ]
    return rows


def _feeding_rows(found: dict) -> list[list[str]]:
    steps = {
        "many little operations, surface samples": found["surface"],
        "many little operations, volume samples": found["volume"],
        **{f"preset {name}": step for name, step in found["presets"].items()},
    }
    rows = []
    for name, step in steps.items():
        figures = duration(step["loader"]), duration(step["kept"]), f"{step['ratio'] - 1:+.1%}"
        rows.append([f"A step with the loader, against a kept batch: {name}", *figures])
    ours, torch = found["start_up"]["first_batch"], found["start_up"]["torch"]
    name = "A new process's first batch, against importing torch"
    return [*rows, [name, duration(ours), duration(torch), f"{ours - torch:+.2f} s"]]


def _own_loop_rows(found: dict) -> list[list[str]]:
    rows = []
    for kind, (_, name) in _SAMPLES.items():
        plain = found[kind]["plain"]
        for key, label in (("derived", "a derived key"), ("importance", "importance"), ("shard", "one of four shards")):
            own = found[kind][key]
            row = _against_floor(
                f"{name.capitalize()}: {label}, against a plain sample", own["seconds"], plain["seconds"]
            )
            row[-1] += (
                f", {own['bytes'] / plain['bytes']:.2f} of the bytes, {own['reads']:.0f} reads for {plain['reads']:.0f}"
            )
            rows.append(row)
    for part in ("surface", "volume"):
        own = found[f"graph_{part}"]
        ours = own["region"]["seconds"]
        rows += [
            _against_peer(f"A region of the {part}'s graph, against SciPy's tree", ours, own["scipy"]["seconds"]),
            _against_peer("... against PhysicsNeMo's reader and search", ours, own.get("peer", {}).get("seconds")),
            [
                "... its core's share, and the copies of a cell in the cache",
                f"{own['core']:.0%}",
                f"{own['copies']:.2f}",
                "",
            ],
        ]
    for own in found["building"]:
        name = f"Building the graph of {own['rows']:,} surface cells: time, peak memory and cache"
        sizes = (f"{size(own[key])}, {own[key] / own['rows']:.0f} bytes a cell" for key in ("memory", "disk"))
        rows.append([name, duration(own["seconds"]), *sizes])
    return rows


def _opening_rows(found: dict) -> list[list[str]]:
    labels = {"first": "for the first time", "again": "again"}
    return [
        _against_floor(f"Opening {found['cases']:,} cases {label}, against importing torch", found[key], found["torch"])
        for key, label in labels.items()
    ]


def _rank_rows(found: dict) -> list[list[str]]:
    return [
        [
            f"{run['sample']}, {run['ranks']} rank(s) on one store: samples a second, warm and cold",
            f"{run['warm']:,.0f}, {run['cold']:,.0f}",
            f"{run['reads']:.1f} reads of {size(run['read_bytes'])}",
            f"{size(run['disk_bytes'])} from a cold disk",
        ]
        for run in found["runs"]
    ]


def _flow_rows(found: dict) -> list[list[str]]:
    rows = []
    for key, name in (("moved", "in a training sample"), ("cached", "in the cache")):
        packed, floats = found[key], found[f"{key}_float"]
        label = f"Preset `drivaerml`: a case's packed flow {name}, against float32"
        rows.append([label, size(packed), size(floats), f"1/{floats / packed:.1f}"])
    return rows


def _force_rows(found: dict) -> list[list[str]]:
    if not found:
        return []
    ours, solver = found["further"], found["solve"]
    return [["A further shape's forces, against OpenFOAM", duration(ours), duration(solver), f"1/{solver / ours:.0f}"]]


def _kernel_rows(found: dict) -> list[list[str]]:
    rows, draw = [], found["draw"]
    for kind, name in (("clean", "a clean mesh"), ("hard", "an open mesh of 201 parts")):
        ours, warp = found[kind]["seconds"], found[kind].get("warp")
        rows.append(
            [
                f"Signed distance grid, {name}, against Warp",
                duration(ours),
                *([duration(warp), f"{times(warp / ours)} faster"] if warp else ["", ""]),
            ]
        )
    rival = min(("numpy", "torch"), key=draw.get)
    for key, name in (("kept", "table kept"), ("scratch", "from scratch")):
        rows.append(
            [
                f"Weighted draw of 8,192 rows, {name}",
                duration(draw[key]),
                f"{duration(draw[rival])} ({rival})",
                f"{times(draw[rival] / draw[key])} faster",
            ]
        )
    return rows


def _command_rows(found: dict) -> list[list[str]]:
    return [
        ["Share of a training step spent waiting for data", f"{found['data_wait']['share']:.1%}", "", ""],
        ["`--help`", duration(found["help"]["seconds"]), "", ""],
    ]


def _large_rows(found: dict) -> list[list[str]]:
    figures = {
        "a later batch, nothing filled ahead": (lambda case: case["unfilled"], duration),
        "a filled batch": (lambda case: case["filled"]["warm"], duration),
        "filling the cache under a 6 GB cap": (lambda case: case["fill"]["seconds"], duration),
        "peak private memory of that": (lambda case: case["fill"]["peak_memory"], size),
    }
    return [
        [
            f"10 times the cells: {name}",
            unit(pick(found["large"])),
            f"{unit(pick(found['car']))} (ours, 1x)",
            times(pick(found["large"]) / pick(found["car"])),
        ]
        for name, (pick, unit) in figures.items()
    ]


def table(results: dict) -> str:
    makers = {"batches": _batch_rows, "box": _box_rows, "samples": _sample_rows, "feeding": _feeding_rows}
    makers |= {"opening": _opening_rows, "ranks": _rank_rows, "flow": _flow_rows, "forces": _force_rows}
    makers |= {"kernels": _kernel_rows, "commands": _command_rows, "large": _large_rows, "own_loop": _own_loop_rows}
    rows = [
        ["Measure", "Ours", "Against", "Ratio"],
        ["---"] * 4,
        *(row for group, make in makers.items() if group in results for row in make(results[group])),
    ]
    return f"{results['machine']}, scale {results['scale']:g}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


class Panel(NamedTuple):
    """Bars of the chart, in seconds by label. Our leads are over the peer's first."""

    title: str
    peer: dict[str, float]
    ours: dict[str, float]
    copy: float


def _panels(results: dict) -> list[Panel]:
    panels = []
    for group, body in (("batches", "the curved body"), ("box", "a plain box")):
        if found := results.get(group):
            peer = {"PhysicsNeMo's DoMINODataPipe": found["peer"]["batch"]} if "peer" in found else {}
            ours = dict(reversed(batch_times(found).items()))
            panels.append(Panel(f"DoMINO's batch, on {body}", peer, ours, found["filled"]["copy"]))
    for part in ("surface", "volume") if "samples" in results else ():
        found = results["samples"]
        labels = {"recipe": "PhysicsNeMo's MeshReader", "cloud": "The same, every column stored ready"}
        peer = {label: found[f"peer_{part}"][key] for key, label in labels.items() if f"peer_{part}" in found}
        ours = {
            "Filled ahead, page cache dropped": found[part]["cold"],
            "A sample, cache filled ahead": found[part]["warm"],
        }
        panels.append(Panel(f"A transformer's {found['points']:,} {part} points", peer, ours, found[part]["copy"]))
    return panels


def chart(results: dict, path: Path) -> None:
    panels = _panels(results)
    if not panels:
        return
    heights = [len(panel.peer) + len(panel.ours) + 1 for panel in panels]
    figure = Figure((8.6, 0.6 + 0.4 * len(panels) + 0.26 * sum(heights)), layout="constrained")
    plots = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for plot, panel in zip(plots, panels, strict=True):
        bars = panel.peer | panel.ours | {"A plain copy of its bytes": panel.copy}
        labels = {name: duration(value) for name, value in bars.items()}
        for name, value in panel.ours.items() if panel.peer else ():
            labels[name] += f", {lead(value, next(iter(panel.peer.values())))}"
        colors = ["#d9541e" if name in panel.ours else "#8b939c" for name in bars]
        drawn = plot.barh(list(bars), list(bars.values()), color=colors, log=True)
        plot.bar_label(drawn, list(labels.values()), padding=4)
        plot.invert_yaxis()
        plot.set_title(panel.title, loc="left", fontsize="medium", fontweight="bold")
        plot.spines[["top", "right"]].set_visible(False)
    slowest = max(max((panel.peer | panel.ours).values()) for panel in panels)
    plots[-1].set_xlim(min(panel.copy for panel in panels) / 2, slowest * 12)
    plots[-1].set_xlabel(f"seconds, log scale; ours in orange\nCPU only: {results['machine']}")
    figure.savefig(path, dpi=120)
