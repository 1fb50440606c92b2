"""Draws a stored graph as SVG, from the inputs at the top to the results at the bottom."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from xml.etree import ElementTree

from thalweg._graphs.dataflow import in_groups
from thalweg._graphs.definitions import Body, Edge, Step, closure
from thalweg._graphs.survey import is_supported, role

MAX_BOXES = 20_000
# Weights and plumbing would outnumber the ops that say what a model does.
_HIDDEN = frozenset({"Const", "NoOp", "VarHandleOp", "Variable", "VariableV2"})
_SEE_THROUGH = frozenset({"Identity", "ReadVariableOp"})
_WIDTH, _HEIGHT, _GAP = 200, 38, 22
_LABEL_LENGTH = 30


@dataclass(eq=False)
class _Box:
    op: str
    name: str
    sources: list[_Box] = field(default_factory=list)
    row: int = 0
    column: float = 0


def _is_on_weights(step: Step, sources: list[_Box | None]) -> bool:
    return bool(sources) and not any(sources) and is_supported(step.op) and not step.functions


def _flatten(
    body: Body, given: Mapping[Edge, _Box | None], names: Iterable[str], boxes: list[_Box]
) -> dict[Edge, _Box | None]:
    """Adds a box for each step, with calls opened up. Returns the box that each edge is from."""
    owners = defaultdict(lambda: None, given)

    def behind(step: Step) -> list[str]:
        edges = (edge for edge in step.inputs if edge not in given)
        return [name for name, _ in edges if role(body[name]) != "NextIteration"]

    steps = closure(body, [name for name in names if (name, 0) not in given], behind)
    for step in (step for _, run in in_groups(steps, behind, lambda _: None) for step in run):
        sources = [owners[edge] or owners[edge[0], 0] for edge in step.inputs]
        if step.op.endswith("PartitionedCall"):
            function = step.library[step.attrs["f"]]
            arguments = dict(zip(function.arguments, sources, strict=False))
            inner = _flatten(function, arguments, [name for name, _ in function.results], boxes)
            found = [inner[edge] or inner[edge[0], 0] for edge in function.results]
        elif step.op in _SEE_THROUGH | _HIDDEN or _is_on_weights(step, sources):
            found = sources[:1]
        else:
            boxes.append(_Box(step.op, step.name, list(filter(None, dict.fromkeys(sources)))))
            found = [boxes[-1]]
        owners.update({(step.name, at): box for at, box in enumerate(found)})
        if len(boxes) > MAX_BOXES:
            raise ValueError(f"The graph has over {MAX_BOXES} ops, which is too many to draw.")
    return owners


def _arrange(boxes: list[_Box]) -> None:
    """A box lies below its sources, and as near their middle as the boxes to its left allow."""
    rows = defaultdict(list)
    for box in boxes:
        box.row = 1 + max((source.row for source in box.sources), default=-1)
        rows[box.row].append(box)
    for row in sorted(rows):
        for box in rows[row]:
            box.column = statistics.fmean([source.column for source in box.sources] or [0])
        free = 0.0
        for box in sorted(rows[row], key=lambda box: box.column):
            box.column = max(box.column, free)
            free = box.column + 1


def _corner(box: _Box) -> tuple[float, float]:
    return _GAP + box.column * (_WIDTH + _GAP), _GAP + box.row * (_HEIGHT + _GAP)


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", **attrs: object
) -> ElementTree.Element:
    named = {name.replace("_", "-"): str(value) for name, value in attrs.items()}
    element = ElementTree.SubElement(parent, tag, named)
    element.text = "".join(char if char.isprintable() else "?" for char in text)
    return element


def _draw_edge(svg: ElementTree.Element, source: _Box, box: _Box) -> None:
    (left, top), (right, bottom) = _corner(source), _corner(box)
    start, end = (left + _WIDTH / 2, top + _HEIGHT), (right + _WIDTH / 2, bottom)
    # An edge that skips rows bows out, so that the boxes between do not hide it.
    bow = _WIDTH * 0.8 * (box.row - source.row > 1)
    points = start, (start[0] + bow, start[1] + _GAP), (end[0] + bow, end[1] - _GAP), end
    path = "M{} C{} {} {}".format(*(f"{x:.0f},{y:.0f}" for x, y in points))
    _add(svg, "path", d=path, fill="none", stroke="#888")


def _draw_box(svg: ElementTree.Element, box: _Box) -> None:
    (x, y), group = _corner(box), _add(svg, "g")
    colour = "#e3eefc" if is_supported(box.op) else "#fbd5d0"
    _add(group, "title", box.name)
    _add(group, "rect", x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=6, fill=colour, stroke="#567")
    _add(group, "text", box.op[:_LABEL_LENGTH], x=x + _WIDTH / 2, y=y + 16, font_size=13)
    _add(
        group,
        "text",
        box.name[-_LABEL_LENGTH:],
        x=x + _WIDTH / 2,
        y=y + 31,
        font_size=10,
        fill="#555",
    )


def drawing(body: Body, feeds: Iterable[Edge], names: Iterable[str]) -> bytes:
    """The steps between `feeds` and the named ones. Ops that Thalweg lacks are red."""
    given = {edge: _Box("Placeholder", edge[0]) for edge in feeds}
    boxes = list(given.values())
    _flatten(body, given, names, boxes)
    _arrange(boxes)
    width = max((_corner(box)[0] for box in boxes), default=0) + 2 * _WIDTH
    height = max((_corner(box)[1] for box in boxes), default=0) + _HEIGHT + _GAP
    attrs = {"width": f"{width:.0f}", "height": f"{height:.0f}", "font-family": "sans-serif"}
    attrs |= {"xmlns": "http://www.w3.org/2000/svg", "text-anchor": "middle"}
    svg = ElementTree.Element("svg", attrs)
    _add(svg, "rect", width="100%", height="100%", fill="white")
    for box in boxes:
        for source in box.sources:
            _draw_edge(svg, source, box)
    for box in boxes:
        _draw_box(svg, box)
    return ElementTree.tostring(svg, "utf-8", xml_declaration=True)
