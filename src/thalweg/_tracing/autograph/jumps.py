"""Replaces break, continue and return with flags, which a graph can carry."""

from __future__ import annotations

import ast
import itertools
from typing import NamedTuple

from thalweg._tracing.autograph.syntax import LOOPS, assigned, blocks, contains, snippet

RESULT = "ag__result"
RETURNED = "ag__returned"
_JUMPS = (ast.Break, ast.Continue, ast.Return)


class _Loop(NamedTuple):
    stopped: str
    skipping: str


class JumpRemover:
    """Afterwards `stop_flags` has the flag, if any, that ends each loop early."""

    def __init__(self) -> None:
        self.stop_flags: dict[ast.stmt, str] = {}
        self._numbers = itertools.count()

    def function_body(self, body: list[ast.stmt]) -> list[ast.stmt]:
        if not any(contains([statement], ast.Return) and blocks(statement) for statement in body):
            return self._block(body, [], returns=False)
        if not _always_jumps(body):
            body = [*body, *snippet("return None", body[-1])]
        rewritten = self._block(body, [], returns=True)
        return [
            *snippet(f"{RETURNED} = False", body[0]),
            *rewritten,
            *snippet(f"return {RESULT}", body[-1]),
        ]

    def _block(self, body: list[ast.stmt], loops: list[_Loop], *, returns: bool) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        flag = loops[-1].skipping if loops else RETURNED
        for position, statement in enumerate(body):
            rest = body[position + 1 :]
            if isinstance(statement, _JUMPS):
                return done + self._jump(statement, loops, returns=returns)
            if isinstance(statement, ast.If) and any(map(_always_jumps, blocks(statement))):
                # What follows belongs to the side that goes on, which then defines all it needs.
                (statement.orelse if _always_jumps(statement.body) else statement.body).extend(rest)
                rest = []
            rewritten = self._statement(statement, loops, returns=returns)
            done += rewritten
            if not rest:
                break
            if flag in assigned(rewritten):
                return done + _unless(flag, self._block(rest, loops, returns=returns))
        return done

    def _jump(self, statement: ast.stmt, loops: list[_Loop], *, returns: bool) -> list[ast.stmt]:
        if isinstance(statement, ast.Return):
            if not returns:
                return [statement]
            flags = [RETURNED, *itertools.chain(*loops)]
            value = statement.value or snippet("None", statement)[0].value
            return snippet(f"{RESULT} = VALUE\n{' = '.join(flags)} = True", statement, VALUE=value)
        flags = list(loops[-1]) if isinstance(statement, ast.Break) else [loops[-1].skipping]
        return snippet(f"{' = '.join(flags)} = True", statement)

    def _statement(
        self, statement: ast.stmt, loops: list[_Loop], *, returns: bool
    ) -> list[ast.stmt]:
        if not isinstance(statement, LOOPS):
            for block in blocks(statement):
                block[:] = self._block(block, loops, returns=returns)
            flag = loops[-1].skipping if loops else RETURNED
            if isinstance(statement, ast.Try) and flag in assigned(statement.body):
                statement.orelse = _unless(flag, statement.orelse)
            return [statement]
        number = next(self._numbers)
        loop = _Loop(f"ag__stopped{number}", f"ag__skipping{number}")
        statement.body = self._block(statement.body, [*loops, loop], returns=returns)
        otherwise, statement.orelse = self._block(statement.orelse, loops, returns=returns), []
        flags = assigned(statement.body)
        if loop.skipping in flags:
            statement.body[:0] = snippet(f"{loop.skipping} = False", statement)
        if loop.stopped not in flags:
            return [statement, *otherwise]
        self.stop_flags[statement] = loop.stopped
        return [
            *snippet(f"{loop.stopped} = False", statement),
            statement,
            *_unless(loop.stopped, otherwise),
        ]


def _always_jumps(body: list[ast.stmt]) -> bool:
    last = body[-1] if body else None
    return isinstance(last, _JUMPS) or (
        isinstance(last, ast.If) and all(map(_always_jumps, blocks(last)))
    )


def _unless(flag: str, body: list[ast.stmt]) -> list[ast.stmt]:
    return snippet(f"if not {flag}:\n  BODY", body[0], BODY=body) if body else []
