"""Grows a program from a seed. Each step is run as it is drawn, and kept only if it works."""

import math
import re
from dataclasses import replace
from random import Random

import numpy as np
import tensorflow as tf

from fuzz import grammar, running
from fuzz.program import Program, Step, Value

# Sizes on both sides of a vector's width. The large ones reach sweeps, packing and threads.
_SIZES = (1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 9, 16, 17, 33)
_LARGE_SIZES = (3, 16, 31, 64, 65, 130, 257, 600, 9001)
# These letters are for batches, windows and matrices to factorise.
_SMALL_SIZES = dict.fromkeys("buv", (1, 2, 3)) | {"s": (1, 2, 3, 4, 5)}
# Most faults are in how everyday ops combine, so those come more often.
_WEIGHTS = {"arithmetic": 7, "movement": 6, "reduction": 4, "product": 3, "indexing": 3}
_WEIGHTS |= {"control": 2, "state": 2, "network": 2}
_OPERAND = re.compile(r"@(?:(?P<again>\d)|(?P<role>int|bool|var)?(?:\[(?P<shape>[^\]]*)\])?)")
_LARGEST_VALUE = 3000
# What Thalweg raises for a step whose operands do not suit it.
REFUSALS = (tf.errors.OpError, ValueError, TypeError, LookupError)


class _Unsuitable(ValueError):
    pass


def _matched(pattern, shape, sizes):
    """The sizes of the letters, with those that `shape` settles. None if it does not fit."""
    sizes, shape = dict(sizes), list(shape)
    if "*" in pattern:
        at = pattern.index("*")
        stop = at + len(shape) - len(pattern) + 1
        if stop < at:
            return None
        shape[at:stop] = [tuple(shape[at:stop])]
    if len(shape) != len(pattern):
        return None
    for letter, size in zip(pattern, shape, strict=True):
        wanted = int(letter) if letter.isdigit() else sizes.setdefault(letter, size)
        if size != wanted or size not in _SMALL_SIZES.get(letter, [size]):
            return None
    return sizes


class _Growth:
    def __init__(self, seed):
        self.random = random = Random(seed)
        style = random.choices(["smooth", "ties", "edges"], [6, 3, 1])[0]
        self.program = Program(seed, style, (), (), ())
        is_large = random.random() < 0.06
        self.most_elements = 150_000 if is_large else 3000
        self.size_pool = random.sample(_LARGE_SIZES if is_large else _SIZES, 4)
        if random.random() < 0.03:
            self.size_pool.append(0)
        self.names = running.load("")
        self.values = []

    def _new_shape(self, pattern):
        shape = []
        for letter in pattern:
            if letter == "*":
                rank = self.random.choice(
                    [0, 1, 1, 1, 2, 2, 3] if pattern == ["*"] else [0, 1, 1, 2]
                )
                shape += self.sizes.get("*", self.random.choices(self.size_pool, k=rank))
            elif letter.isdigit():
                shape.append(int(letter))
            else:
                fresh = self.random.choice(_SMALL_SIZES.get(letter, self.size_pool))
                shape.append(self.sizes.setdefault(letter, fresh))
        if math.prod(shape) > self.most_elements:
            raise _Unsuitable
        return tuple(shape)

    def _pattern(self, text):
        if text not in ("=", "~"):
            return ["*"] if text is None else [letter for letter in text.split(",") if letter]
        shape = self.operands[0].shape
        if text == "~" and self.random.random() < 0.5:
            shape = shape[self.random.randint(0, len(shape)) :]
            shape = [self.random.choice([1, size, size]) for size in shape]
        return [str(size) for size in shape]

    def _operand(self, found):
        if found["again"]:
            return self._mention(self.operands[int(found["again"]) - 1], int(found["again"]) - 1)
        role, pattern = found["role"], self._pattern(found["shape"])
        dtypes = {"int": ["int32"], "bool": ["bool"]}.get(role, self.dtypes)
        fitting = [
            value
            for value in self.values
            if value.dtype in dtypes and (role != "var" or value.is_variable)
            if _matched(pattern, value.shape, self.sizes) is not None
        ]
        if role == "var":
            fitting = [value for value in fitting if value not in self.operands]
        # The newest value comes most often, which makes chains.
        if fitting and self.random.random() < (0.5 if self.operands else 0.97):
            is_newest = not self.operands and self.random.random() < 0.7
            value = fitting[-1] if is_newest else self.random.choice(fitting)
        else:
            is_variable = role == "var" or (role is None and self.random.random() < 0.12)
            name = f"{'v' if is_variable else 'x'}{len(self.values) + len(self.new_inputs)}"
            value = Value(name, self._new_shape(pattern), self.random.choice(dtypes))
            self.new_inputs.append(value)
        self.sizes = _matched(pattern, value.shape, self.sizes)
        if role in (None, "var"):
            self.dtypes = [value.dtype]
        self.operands.append(value)
        self.roles.append(role)
        return self._mention(value, -1)

    def _mention(self, value, at):
        is_read = value.is_variable and self.roles[at] != "var"
        return f"{value.name}.read_value()" if is_read else value.name

    def _number(self, found):
        if found[1] == "T":
            return f"tf.{self.dtypes[0]}"
        if found[1] not in ("axis", "last"):
            return str(self.sizes.setdefault(found[1], self.random.choice(self.size_pool)))
        if not (rank := len(self.operands[0].shape)):
            raise _Unsuitable
        if found[1] == "last":
            return "-1"
        return str(self.sizes.setdefault("axis", self.random.randrange(rank)))

    def _filled(self, kind, template):
        self.dtypes, self.sizes = grammar.KINDS[kind], {}
        self.operands, self.roles, self.new_inputs = [], [], []
        text = _OPERAND.sub(self._operand, grammar.choose(template, self.random))
        text = grammar.expand_macros(text, self.random)
        return re.sub(r"#(axis|last|\w)\b", self._number, text).split(" ; ")

    def _is_tame(self, tensor):
        """Huge results lose their digits, and NaN would soon be all that there is to compare."""
        if tensor.dtype.name not in grammar.KINDS["any"] or len(tensor.shape) > 5:
            return False
        array = np.asarray(tensor.numpy())
        if array.size > 2 * self.most_elements or (not array.size and 0 not in self.size_pool):
            return False
        if tensor.dtype.is_integer or self.program.style == "edges":
            return True
        return bool(np.all(np.abs(array.astype(complex)) < _LARGEST_VALUE))

    def add(self, kind, template):
        """Raises one of the `REFUSALS` if the template does not work with what was drawn."""
        statements = self._filled(kind, template)
        for value in self.new_inputs:
            self.names[value.name] = eval(self.program.drawing(value), self.names)
        exec("\n".join(statements[:-1]), self.names)
        result = eval(statements[-1], self.names)
        tensors = tf.nest.flatten(result)
        if tf.nest.is_nested(result) != (len(tensors) > 1) or not all(map(self._is_tame, tensors)):
            raise _Unsuitable
        self.values += self.new_inputs
        results = []
        for tensor in tensors:
            results.append(Value(f"x{len(self.values)}", tuple(tensor.shape), tensor.dtype.name))
            self.values.append(results[-1])
            self.names[results[-1].name] = tensor
        self.program = replace(
            self.program,
            inputs=(*self.program.inputs, *self.new_inputs),
            steps=(*self.program.steps, Step(tuple(statements), tuple(results))),
        )

    def add_any(self):
        weights = [_WEIGHTS.get(family, 1) for family in grammar.FAMILIES]
        (family,) = self.random.choices([*grammar.FAMILIES.values()], weights)
        self.add(*self.random.choice(family))

    def endings(self):
        """The program with its outputs and calls, and then with less, in case that fails."""
        random, steps = self.random, self.program.steps
        used = set().union(*(step.operands for step in steps))
        results = [value for step in steps for value in step.results]
        outputs = [value for value in results if value.name not in used or random.random() < 0.15]
        plain = replace(self.program, outputs=tuple(outputs))
        if plain.variables:
            plain = replace(plain, sizes=(None, None))
        varied = plain
        sizes = [size for value in plain.arguments for size in value.shape]
        if sizes and random.random() < 0.2:
            first = random.choice(sizes)
            others = random.choices([*self.size_pool, first + 1, first + 2, 6, 1], k=2)
            others = [min(size, 4 * first + 4) for size in others]
            varied = replace(plain, varying=first, sizes=(first, *others))
        order = random.choices([0, 1, 2], [9, 10, 1])[0]
        choices = [replace(each, order=n) for n in (order, 0) for each in (varied, plain)]
        return dict.fromkeys(each.pruned() for each in choices)


def generate(seed, first=None):
    """A program, and its eager results. `first` is a template with which it must start."""
    for attempt in range(100):
        growth = _Growth(seed + (attempt << 32))
        length = 1 if first else growth.random.randint(2, 6)
        for _ in range(50):
            try:
                growth.add(*first) if first else growth.add_any()
            except REFUSALS:
                if first:
                    break
            if len(growth.program.steps) == length:
                break
        for program in growth.endings() if growth.program.steps else ():
            try:
                return program, running.run_eagerly(program.text)
            except REFUSALS:
                continue
    raise RuntimeError(f"nothing that works can be made of {first or seed}")
