"""Finds the variables whose values a branch or a loop must hand on."""

from __future__ import annotations

import ast

from thalweg._tracing.autograph.syntax import LOOPS, assigned, blocks, read


class Liveness:
    """`needed` has what may be read after each `if`, and after each trip of each loop."""

    def __init__(
        self, body: list[ast.stmt], stop_flags: dict[ast.stmt, str], outer: set[str]
    ) -> None:
        self.needed: dict[ast.stmt, set[str]] = {}
        self._stop_flags = stop_flags
        self._before(body, outer)

    def _before(self, body: list[ast.stmt], live: set[str]) -> set[str]:
        for statement in reversed(body):
            live = self._before_statement(statement, live)
        return live

    def _before_statement(self, statement: ast.stmt, live: set[str]) -> set[str]:
        if isinstance(statement, ast.If):
            self.needed[statement] = live
            return read([statement.test]).union(*(self._before(b, live) for b in blocks(statement)))
        if isinstance(statement, LOOPS):
            is_for = isinstance(statement, ast.For)
            head = read([statement.iter if isinstance(statement, ast.For) else statement.test])
            each_trip = live | (set() if is_for else head)
            each_trip |= {self._stop_flags[statement]} if statement in self._stop_flags else set()
            targets = assigned([statement.target]) if isinstance(statement, ast.For) else set()
            each_trip |= self._before(statement.body, each_trip) - targets
            self._before(statement.body, each_trip)
            self.needed[statement] = each_trip
            return each_trip | head
        if isinstance(statement, ast.With):
            return self._before(statement.body, live) - assigned(statement.items) | read(
                statement.items
            )
        if blocks(statement):
            # Any block of a try or a match may be skipped, or follow any other.
            later = live.union(*(self._before(block, live) for block in blocks(statement)))
            for block in blocks(statement):
                self._before(block, later)
            return later | _read_outside_blocks(statement)
        return live - assigned([statement]) | read([statement])


def _read_outside_blocks(statement: ast.stmt) -> set[str]:
    holders = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    parts = (child for holder in holders for child in ast.iter_child_nodes(holder))
    return read(part for part in parts if isinstance(part, ast.expr | ast.pattern))
