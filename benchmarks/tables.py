"""The benchmarks' results as a table and a chart."""

from pathlib import Path

from matplotlib.figure import Figure


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def size(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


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
            lambda ratio: f"{ratio:.2f} peer batches",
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
    ours, read = found["prepare"], found["only_read"]
    return [
        [
            "`prepare`, against only reading with pyvista",
            duration(ours["seconds"]),
            duration(read["seconds"]),
            f"{times(ours['seconds'] / read['seconds'])} the time",
        ],
        [
            f"Its peak private memory, for {size(ours['file_bytes'])} of compressed files",
            size(ours["peak_memory"]),
            size(read["peak_memory"]),
            f"{times(ours['peak_memory'] / ours['file_bytes'])} the files",
        ],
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
    makers = {"batches": _batch_rows, "kernels": _kernel_rows, "commands": _command_rows, "large": _large_rows}
    rows = [
        ["Measure", "Ours", "Against", "Ratio"],
        ["---"] * 4,
        *(row for group, make in makers.items() if group in results for row in make(results[group])),
    ]
    return f"{results['machine']}, scale {results['scale']:g}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def chart(results: dict, path: Path) -> None:
    if "batches" not in results:
        return
    found = results["batches"]
    peer = found.get("peer", {}).get("batch")
    bars = (
        ({"PhysicsNeMo 2.3.0, every batch": peer} if peer else {})
        | dict(reversed(batch_times(found).items()))
        | {"A plain copy of the batch": found["filled"]["copy"]}
    )
    figure = Figure((8.6, 2.9), layout="constrained")
    plot, ours = figure.subplots(), batch_times(found)
    drawn = plot.barh(
        list(bars), list(bars.values()), color=["#d9541e" if name in ours else "#8b939c" for name in bars], log=True
    )
    labels = [
        duration(value) + (f", {times(peer / value)} faster" if peer and name in ours else "")
        for name, value in bars.items()
    ]
    plot.bar_label(drawn, labels, padding=4)
    plot.invert_yaxis()
    plot.set(
        xlim=(min(bars.values()) / 2, max(bars.values()) * 6),
        xlabel=f"seconds for one batch, log scale (CPU only: {results['machine']})",
    )
    plot.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)
