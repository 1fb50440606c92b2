"""Questions about Python's syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes under `roots` that run in the same scope. Inner scopes come without their parts."""
    for root in roots:
        yield root
        if isinstance(root, ast.comprehension):
            yield from own_nodes([root.iter, *root.ifs])
        elif not isinstance(root, SCOPES):
            yield from own_nodes(ast.iter_child_nodes(root))


def assigned(roots: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in own_nodes(roots):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                names.add(name)
            case ast.alias(name=name, asname=alias):
                names.add(alias or name.partition(".")[0])
            case ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.keyword():
                pass
            case _ if isinstance(getattr(node, "name", None), str):
                names.add(node.name)  # type: ignore[attr-defined]
    return names


def read(roots: Iterable[ast.AST]) -> set[str]:
    """The names that `roots` may read from the scope that they are in."""
    names: set[str] = set()
    for root in roots:
        inner = read(ast.iter_child_nodes(root))
        match root:
            case ast.Name(id=name, ctx=ast.Load()) | ast.AugAssign(target=ast.Name(id=name)):
                inner.add(name)
            case ast.FunctionDef(args=arguments) | ast.Lambda(args=arguments):
                own = {node.arg for node in ast.walk(arguments) if isinstance(node, ast.arg)}
                inner = inner - own | read([arguments])
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                targets = assigned(generator.target for generator in root.generators)
                inner = inner - targets | read([root.generators[0].iter])
        names |= inner
    return names


def blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a statement, in the same scope."""
    if isinstance(statement, SCOPES):
        return []
    holders = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    fields = (
        getattr(holder, name, None)
        for holder in holders
        for name in ("body", "orelse", "finalbody")
    )
    return [field for field in fields if field is not None]


def contains(roots: Iterable[ast.AST], kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(roots))


def snippet(text: str, where: ast.AST, **holes: Any) -> list[Any]:
    """Statements made from `text`, placed at `where`. Its upper-case names are holes for trees."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return holes.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> Any:
            filled = self.visit(node.value)
            return filled if isinstance(filled, list) else ast.copy_location(ast.Expr(filled), node)

    tree = ast.parse(text)
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            ast.copy_location(node, where)
            # One line, so that a traceback through a compound statement shows its head.
            node.end_lineno, node.end_col_offset = node.lineno, node.col_offset  # type: ignore[attr-defined]
    return list(Filler().visit(tree).body)
