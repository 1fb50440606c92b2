"""Tables in Markdown, and a chart in SVG."""

from statistics import geometric_mean

OURS = "Thalweg"
COLOURS = ["#0b7a75", "#f28e2b", "#f7c08a", "#b07aa1", "#e15759", "#f1a7a8", "#76a5d1"]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def engines_in(results):
    return list(dict.fromkeys(engine for figures in results.values() for engine in figures))


def speed(results, machine):
    engines, rows, ratios = engines_in(results), [], []
    for workload, figures in results.items():
        ours = figures[OURS]["step"]
        best = min(own["step"] for engine, own in figures.items() if engine != OURS)
        ratios.append((figures["TensorFlow"]["step"] / ours, best / ours))
        flops, floats = figures[OURS]["flops"]
        limit = max(flops / machine["flops"], floats / machine["copied_floats"])
        times = [f"{1000 * figures[e]['step']:.1f}" if e in figures else "" for e in engines]
        rows.append([workload, *times, *(f"{x:.2f}" for x in ratios[-1]), f"{limit / ours:.0%}"])
    means = [f"**{geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True)]
    rows.append(["Geometric mean", *[""] * len(engines), *means, ""])
    return table(["ms a step", *engines, "vs TensorFlow", "vs best peer", "Of the limit"], rows)


def costs(results):
    peers = [engine for engine in ("TensorFlow", "XLA") if engine in engines_in(results)]
    header = ["", "First call, s", "With a warm cache", *peers, "Peak MB", "TensorFlow"]
    header.append("All threads vs one")
    rows = []
    for workload, figures in results.items():
        firsts = (
            figures[OURS]["first"],
            figures[OURS]["warm"],
            *(figures[e]["first"] for e in peers),
        )
        peaks = figures[OURS]["peak_mb"], figures["TensorFlow"]["peak_mb"]
        rows.append([workload, *(f"{x:.2f}" for x in firsts), *(f"{x:.0f}" for x in peaks)])
        rows[-1].append(f"{figures[OURS]['alone'] / figures[OURS]['step']:.2f}")
    return table(header, rows)


def overheads(small):
    rows = [["Import and a first matmul, s", *(f"{own['start']:.2f}" for own in small.values())]]
    for op in small["thalweg"]["ops"]:
        rows.append([f"`{op}`, µs", *(f"{1e6 * own['ops'][op]:.1f}" for own in small.values())])
    return table(["Eager, on 8 by 8", OURS, "TensorFlow", "PyTorch"], rows)


def tables(results, small):
    machine = small["thalweg"]
    limits = (
        f"The limit is {machine['flops'] / 1e9:.0f} GFLOP/s for products, "
        f"or copying the input at {4 * machine['copied_floats'] / 1e9:.0f} GB/s."
    )
    compiling = (
        "The first training step of 10 layers takes {:.1f} s, and of 100 layers {:.1f} s. "
        "A transformer layer's step compiles {} times for 100 lengths, and {} for 100 batch sizes."
    ).format(*machine["layers"], *machine["compiles"])
    parts = [speed(results, machine), limits, costs(results), compiling, overheads(small)]
    return "\n\n".join(parts)


def chart(results):
    """One group of bars for each workload, as multiples of TensorFlow's speed."""
    engines = engines_in(results)
    speeds = {
        workload: {e: figures["TensorFlow"]["step"] / own["step"] for e, own in figures.items()}
        for workload, figures in results.items()
    }
    width, base, bar = 840, 190, 14
    group = width / len(speeds)
    unit = 130 / max(max(row.values()) for row in speeds.values())

    def box(x, y, height, engine):
        colour = COLOURS[engines.index(engine)]
        return f'<rect x="{x:.0f}" y="{y}" width="{bar - 2}" height="{height}" fill="{colour}"/>'

    def text(x, y, words, style='text-anchor="middle"'):
        return f'<text x="{x:.0f}" y="{y}" {style}>{words}</text>'

    shapes = [text(8, 18, "Speed, as a multiple of TensorFlow's", 'font-size="14"')]
    for at, engine in enumerate(engines):
        shapes += [box(8 + 110 * at, 28, 12, engine), text(24 + 110 * at, 38, engine, "")]
    for at, (workload, row) in enumerate(speeds.items()):
        middle = (at + 0.5) * group
        shapes.append(text(middle, base + 16, workload))
        best = max((engine for engine in row if engine != OURS), key=row.get)
        for place, (engine, ratio) in enumerate(row.items()):
            x, height = middle + (place - len(row) / 2) * bar, round(ratio * unit)
            shapes.append(box(x, base - height, height, engine))
            if engine in (OURS, best):
                shapes.append(text(x + bar / 2 - 1, base - height - 3, f"{ratio:.1f}"))
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {base + 24}"'
    return "\n".join(
        [
            f'{start} width="{width}" font-family="sans-serif" font-size="11">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
