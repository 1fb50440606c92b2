"""Rewrites a function's tree, so that its control flow and calls go through `operators`."""

from __future__ import annotations

import ast
import copy
import itertools
from typing import Any

from thalweg._tracing.autograph.jumps import JumpRemover
from thalweg._tracing.autograph.liveness import Liveness
from thalweg._tracing.autograph.syntax import SCOPES, assigned, contains, own_nodes, read, snippet

SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await)
_NEED_THEIR_FRAME = frozenset({"super", "locals", "globals", "vars", "dir", "eval", "exec"})


def _expression(text: str, where: ast.AST, **holes: Any) -> Any:
    return snippet(text, where, **holes)[0].value


def _declared(body: list[ast.stmt], kind: Any) -> set[str]:
    return {name for node in own_nodes(body) if isinstance(node, kind) for name in node.names}


def _is_stable(node: ast.expr, changed: set[str]) -> bool:
    """Whether an expression names the same object throughout a block."""
    match node:
        case ast.Name(id=name):
            return name not in changed
        case ast.Attribute(value=value):
            return _is_stable(value, changed)
        case ast.Subscript(value=value, slice=key):
            return _is_stable(value, changed) and _is_stable(key, changed)
    return isinstance(node, ast.Constant)


def _as_test(node: ast.expr) -> ast.expr:
    """In a condition, `and` and `or` give a truth value. Elsewhere they give an operand."""
    if isinstance(node, ast.BoolOp):
        node.values = [_expression("ag__.tested(X)", x, X=_as_test(x)) for x in node.values]
    return node


def transform(function: ast.FunctionDef | ast.Lambda, class_name: str | None) -> Any:
    if not contains(ast.iter_child_nodes(function), SUSPENDS):
        _Transformer(function, class_name).run()
    return function


class _Transformer(ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef | ast.Lambda, class_name: str | None) -> None:
        self._function = function
        self._class_name = class_name
        self._numbers = itertools.count()

    def run(self) -> None:
        function = self._function
        if isinstance(function, ast.Lambda):
            function.body = self.visit(function.body)
            return
        self._globals = _declared(function.body, ast.Global)
        nonlocals = _declared(function.body, ast.Nonlocal)
        self._jumps = JumpRemover()
        body = self._jumps.function_body(function.body)
        self._liveness = Liveness(body, self._jumps.stop_flags, self._globals | nonlocals)
        self._closed_over = read(node for node in own_nodes(body) if isinstance(node, SCOPES))
        # A bare annotation makes a name local, so that the closures can declare it nonlocal.
        lines = [f"global {name}" for name in sorted(self._globals)]
        lines += [f"nonlocal {name}" for name in sorted(nonlocals)]
        lines += [f"{name}: object" for name in sorted(assigned(body) - self._globals - nonlocals)]
        function.body = snippet("\n".join(lines), function) + self._statements(body)

    def _statements(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return list(self.generic_visit(ast.Module(body, [])).body)  # type: ignore[attr-defined]

    def _closure(
        self, body: list[ast.stmt], where: ast.AST, parameter: str = ""
    ) -> tuple[str, list[ast.stmt]]:
        name = f"ag__block{next(self._numbers)}"
        lines = [f"def {name}({parameter}):"]
        for variable in sorted(assigned(body)):
            lines.append(f"  {'global' if variable in self._globals else 'nonlocal'} {variable}")
        return name, snippet(
            "\n".join([*lines, "  BODY", "  pass"]), where, BODY=self._statements(body)
        )

    def _mangled(self, name: str) -> str:
        is_private = self._class_name and name.startswith("__") and not name.endswith("__")
        return f"_{(self._class_name or '').lstrip('_')}{name}" if is_private else name

    def _slots(self, statement: ast.stmt) -> ast.expr:
        """Code that lists everything the statement assigns to."""
        changed = assigned([statement])
        entries = {}
        for name in sorted(changed):
            need = "read" if name in self._liveness.needed[statement] else "unread"
            need = "closure" if need == "unread" and name in self._closed_over else need
            entries[name] = _expression(f"ag__.Name({name!r}, lambda: {name}, {need!r})", statement)
        for node in own_nodes([statement]):
            is_part = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(
                node.ctx, ast.Store
            )
            if not is_part or not _is_stable(node, changed):  # type: ignore[arg-type]
                continue
            part: Any = copy.deepcopy(node)
            is_item = isinstance(part, ast.Subscript)
            key = part.slice if is_item else _expression(repr(self._mangled(part.attr)), node)
            text = f"ag__.Part({ast.unparse(node)!r}, lambda: (OWNER, KEY), {is_item})"
            entries[ast.unparse(node)] = _expression(text, statement, OWNER=part.value, KEY=key)
        listed = ast.copy_location(ast.List(list(entries.values()), ast.Load()), statement)
        slots: ast.expr = _expression("lambda: SLOTS", statement, SLOTS=listed)
        return slots

    def _stop_test(self, loop: ast.stmt) -> str:
        return f"lambda: {self._jumps.stop_flags.get(loop, False)}"

    def visit_If(self, node: ast.If) -> Any:
        slots = self._slots(node)
        chosen, first = self._closure(node.body, node)
        otherwise, second = self._closure(node.orelse, node)
        call = f"ag__.run_if(TEST, {chosen}, {otherwise}, SLOTS)"
        return (
            first + second + snippet(call, node, TEST=self.visit(_as_test(node.test)), SLOTS=slots)
        )

    def visit_While(self, node: ast.While) -> Any:
        slots, options = self._slots(node), self._loop_options(node)
        test, first = self._closure(snippet("return TEST", node, TEST=_as_test(node.test)), node)
        body, second = self._closure(node.body, node)
        call = f"ag__.run_while({test}, {body}, {self._stop_test(node)}, SLOTS, lambda: OPTIONS)"
        return first + second + snippet(call, node, SLOTS=slots, OPTIONS=options)

    def visit_For(self, node: ast.For) -> Any:
        slots, options = self._slots(node), self._loop_options(node)
        binding = snippet("TARGET = ag__item", node, TARGET=node.target)
        body, closure = self._closure(binding + node.body, node, "ag__item")
        call = f"ag__.run_for(ITEMS, {body}, {self._stop_test(node)}, SLOTS, lambda: OPTIONS)"
        return closure + snippet(
            call, node, ITEMS=self.visit(node.iter), SLOTS=slots, OPTIONS=options
        )

    @staticmethod
    def _loop_options(loop: ast.For | ast.While) -> Any:
        """A call of `set_loop_options` in the body is a directive, evaluated before the loop."""
        for statement in loop.body:
            match statement:
                case ast.Expr(value=ast.Call(func=callee) as call):
                    if ast.unparse(callee).rpartition(".")[2] == "set_loop_options":
                        loop.body.remove(statement)
                        return call
        return _expression("None", loop)

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        name = node.func.id if isinstance(node.func, ast.Name) else None
        arguments = self._function.args.posonlyargs + self._function.args.args
        if name == "super" and not node.args and arguments and self._class_name:
            return _expression(f"super(__class__, {arguments[0].arg})", node)
        if name not in _NEED_THEIR_FRAME:
            node.func = _expression("ag__.converted(CALLEE)", node.func, CALLEE=node.func)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        self.generic_visit(node)
        if contains([node], ast.NamedExpr):
            return node
        *others, result = node.values
        for value in reversed(others):
            text = (
                f"ag__.{'both' if isinstance(node.op, ast.And) else 'either'}(FIRST, lambda: REST)"
            )
            result = _expression(text, node, FIRST=value, REST=result)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return _expression("ag__.negated(X)", node, X=self.visit(_as_test(node.operand)))

    def visit_Compare(self, node: ast.Compare) -> Any:
        """`a < b < c` is `a < b and b < c`, when `b` can safely be read twice."""
        operands = [node.left, *node.comparators]
        if len(node.ops) == 1 or not all(_is_stable(middle, set()) for middle in operands[1:-1]):
            return self.generic_visit(node)
        links: list[ast.expr] = [
            ast.copy_location(ast.Compare(copy.deepcopy(left), [op], [right]), node)
            for op, (left, right) in zip(node.ops, itertools.pairwise(operands), strict=True)
        ]
        return self.visit(ast.copy_location(ast.BoolOp(ast.And(), links), node))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        node.test = _as_test(node.test)
        self.generic_visit(node)
        if contains([node], ast.NamedExpr):
            return node
        text = "ag__.choose(TEST, lambda: FIRST, lambda: SECOND)"
        return _expression(text, node, TEST=node.test, FIRST=node.body, SECOND=node.orelse)

    def visit_Assert(self, node: ast.Assert) -> Any:
        node.test = _as_test(node.test)
        self.generic_visit(node)
        message = node.msg or _expression("None", node)
        return snippet(
            "assert ag__.asserted(TEST, lambda: NOTE), NOTE", node, TEST=node.test, NOTE=message
        )

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is None:
            return snippet("pass", node)
        return snippet("TARGET = VALUE", node, TARGET=node.target, VALUE=self.visit(node.value))

    def visit_Global(self, node: ast.AST) -> Any:
        return snippet("pass", node)

    def visit_FunctionDef(self, node: Any) -> Any:
        is_exempt = any(
            "do_not_convert" in ast.unparse(x) for x in getattr(node, "decorator_list", ())
        )
        return node if is_exempt else transform(node, self._class_name)

    def visit_ClassDef(self, node: ast.AST) -> Any:
        """Methods are converted when they are called."""
        return node

    visit_Nonlocal = visit_Global
    visit_Lambda = visit_FunctionDef
    visit_AsyncFunctionDef = visit_ClassDef
