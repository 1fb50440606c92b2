"""A random program, and its text."""

import inspect
import re
from dataclasses import dataclass, replace

from fuzz import running


@dataclass(frozen=True)
class Value:
    """A tensor, or a variable if its name starts with `v`."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def is_variable(self):
        return self.name.startswith("v")

    @property
    def is_inexact(self):
        return "float" in self.dtype or "complex" in self.dtype


@dataclass(frozen=True)
class Step:
    """Some statements, of which the last is an expression that gives the results."""

    statements: tuple[str, ...]
    results: tuple[Value, ...]

    @property
    def lines(self):
        names = ", ".join(value.name for value in self.results)
        return [*self.statements[:-1], f"{names} = {self.statements[-1]}"]

    @property
    def operands(self):
        return set(re.findall(r"\b[xv]\d+\b", " ".join(self.statements)))


@dataclass(frozen=True)
class Program:
    """
    Args:
        style: What the inputs hold: "smooth" numbers, "ties", or "edges" such as NaN.
        order: How many times the outputs are differentiated.
        varying: A size which is unknown while tracing, in every argument that has it.
        sizes: What that size is in each call.
    """

    seed: int
    style: str
    inputs: tuple[Value, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Value, ...]
    order: int = 0
    varying: int | None = None
    sizes: tuple[int | None, ...] = (None,)

    @property
    def arguments(self):
        return [value for value in self.inputs if not value.is_variable]

    @property
    def variables(self):
        return [value for value in self.inputs if value.is_variable]

    @property
    def sources(self):
        return [value for value in self.inputs if value.is_inexact]

    @property
    def targets(self):
        return [value for value in self.outputs if value.is_inexact]

    @property
    def result_names(self):
        slopes = ["gradient", "second gradient"][: self.order]
        gradients = [f"the {slope} of {x.name}" for slope in slopes for x in self.sources]
        return [x.name for x in self.outputs] + gradients + [x.name for x in self.variables]

    def pruned(self):
        """Without what nothing needs. A step that names a variable may write it, and so stays."""
        needed, steps = {value.name for value in self.outputs}, []
        for step in reversed(self.steps):
            has_variable = any(name.startswith("v") for name in step.operands)
            if has_variable or needed.intersection(value.name for value in step.results):
                needed |= step.operands
                steps.insert(0, step)
        inputs = tuple(value for value in self.inputs if value.name in needed)
        program = replace(self, inputs=inputs, steps=tuple(steps))
        return program if program.sources and program.targets else replace(program, order=0)

    def seed_of(self, value):
        return self.seed % 10**6 * 1000 + int(value.name[1:]) * 10

    def drawing(self, value, call=0):
        """The expression that makes an input. Variables keep their shapes."""
        shape = list(value.shape) if value.is_variable else self._shape(value, self.sizes[call])
        drawn = f'draw({self.seed_of(value) + call}, {shape}, tf.{value.dtype}, "{self.style}")'
        return f"tf.Variable({drawn})" if value.is_variable else drawn

    def _shape(self, value, size):
        return [size if each == self.varying else each for each in value.shape]

    def _body(self):
        """A gradient is that of half the sum of squares, which weighs each element differently."""
        lines = [line for step in self.steps for line in step.lines]
        results, targets = _listed(self.outputs), _listed(self.targets)
        for tape, slopes in [("tape", "slopes"), ("outer", "curves")][: self.order]:
            inside = [f"{tape}.watch({_listed(self.sources)})", *lines]
            lines = [f"with tf.GradientTape() as {tape}:", *(f"    {line}" for line in inside)]
            arguments = f'{targets}, {_listed(self.sources)}, {targets}, "zero"'
            lines.append(f"{slopes} = [*map(tf.convert_to_tensor, {tape}.gradient({arguments}))]")
            results, targets = f"{results} + {slopes}", slopes
        finals = "".join(f" + [{value.name}.read_value()]" for value in self.variables)
        return [*lines, f"return {results}{finals}"]

    @property
    def text(self):
        specs = [f"tf.TensorSpec({self._shape(x, None)}, tf.{x.dtype})" for x in self.arguments]
        calls = [
            ", ".join(self.drawing(value, call) for value in self.arguments)
            for call in range(len(self.sizes))
        ]
        lines = [f"{value.name} = {self.drawing(value)}" for value in self.variables]
        lines += [f"def program({_listed(self.arguments)[1:-1]}):"]
        lines += [f"    {line}" for line in self._body()]
        lines += [f"variables = {_listed(self.variables)}", f"signature = [{', '.join(specs)}]"]
        return "\n".join([*lines, "calls = [", *(f"    [{call}]," for call in calls), "]", ""])

    @property
    def script(self):
        """The text with all that it needs, to be pasted."""
        imports = "import numpy as np\nimport tensorflow as tf\n"
        ending = "for arguments in calls:\n    print(program(*arguments))\n"
        return imports + inspect.getsource(running.draw) + self.text + ending


def _listed(values):
    return f"[{', '.join(value.name for value in values)}]"
