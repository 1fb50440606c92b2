"""Python's control flow means the same when it is traced."""

import functools
import itertools

import numpy as np
import pytest
from helpers import counting

import thalweg as tf


def branches(n):
    if n > 5:
        label = 2
    elif 0 < n <= 3 and not n == 2:  # noqa: SIM201
        label = 1
    else:
        scratch = "only here"
        label = -len(scratch)
    return label + (n if n % 2 == 0 or n > 6 else -n)


def collatz(n):
    steps: int = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def jumps(n):
    total = 0
    for i in range(n):
        if i % 3 == 0:
            continue
        doubled = 2 * i
        if total > 10:
            break
        total += doubled
    else:
        total = -total
    return total


def early_returns(n):
    if n < 2:
        return n, -n
    for i in range(2, n):
        for j in range(2, n):
            if i * j == n:
                return i, j
    return n, 1


def starts_in_python(n):
    count = 0
    while True:
        count += 1
        if count * count > n:
            break
    return count


def python_loop_with_tensor_break(n):
    total = 0
    for weight in [3, 1, 4, 1, 5]:
        if total >= n:
            break
        total += weight
    return total


def matching(n, mode=("scale", 3)):
    match mode:
        case ("scale", factor) if factor > 1:
            if n > 2:
                return n * factor
        case _:
            return -n
    return n


def helpers_and_closures(n):
    total = 0

    def add(x):
        nonlocal total
        if x > 3:
            total += x

    for step in (functools.partial(add, n), lambda: add(collatz(n))):
        step()
    return total + max(n, 4) + sum(i for i in [1, 2]) + int(float(n))


class Counter:
    def bump(self, n):
        if n > 3:
            self.value += n


class PrivateCounter(Counter):
    def __init__(self):
        self.value, self.__hidden, self.table = 0, 1, {"key": 0}

    def __call__(self, n):
        while self.__hidden < n:
            self.__hidden *= 2
            self.table["key"] += 1
        super().bump(n)
        return self.value, self.__hidden, self.table["key"]


def attributes(n):
    return PrivateCounter()(n)


def exceptions_and_walrus(n):
    try:
        if n > 2:
            n = n + 1
        {}["missing"]
    except KeyError:
        while (half := n // 2) > 1:
            n = half
    finally:
        n = n * 10
    return n


def recursion(n, depth=2):
    if depth == 0:
        return n
    return recursion(n + 1, depth - 1) if n > 3 else recursion(n * 2, depth - 1)


def structures(n):
    state = {"pair": (0, 1), "name": 5}
    for _ in range(n):
        a, b = state["pair"]
        state = {"pair": (b, a + b), "name": state["name"]}
    return state["pair"]


PROGRAMS = [
    branches,
    collatz,
    jumps,
    early_returns,
    starts_in_python,
    python_loop_with_tensor_break,
    matching,
    helpers_and_closures,
    attributes,
    exceptions_and_walrus,
    recursion,
    structures,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_traced_control_flow_matches_python(program, tier):
    traced = tf.function(program)
    for n in range(10):
        assert tf.nest.map_structure(int, traced(tf.constant(n))) == program(n)
    assert traced.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("program", PROGRAMS)
def test_rewritten_code_is_still_python_on_python_values(program):
    for n in range(10):
        assert tf.nest.map_structure(int, tf.function(program)(n)) == program(n)


def test_a_long_loop_runs_inside_one_native_call(compiled):
    traced = tf.function(collatz)
    with counting() as counts:
        assert traced(tf.constant(27)) == 111
    assert counts["device_calls"] == 1


def test_two_lambdas_on_one_line():
    first, second = (lambda x: 1 if x > 0 else 2), (lambda x: 3 if x > 0 else 4)
    assert [tf.function(f)(tf.constant(1)) for f in (first, second)] == [1, 3]


def test_loop_over_rows_with_options(tier):
    @tf.function
    def prefixes(matrix):
        joined = tf.zeros([0])
        for row in matrix:
            tf.autograph.experimental.set_loop_options(
                shape_invariants=[(joined, tf.TensorShape([None]))], maximum_iterations=2
            )
            joined = tf.concat([joined, row], 0)
        return joined

    assert prefixes(np.float32([[1, 2], [3, 4], [5, 6]])).numpy().tolist() == [1, 2, 3, 4]


def test_a_variable_first_set_in_a_loop_needs_one_trip(tier):
    @tf.function
    def last_square(n):
        for i in tf.range(n):
            square = i * i
        return square

    assert last_square(tf.constant(4)) == 9
    with pytest.raises(tf.errors.InvalidArgumentError, match="at least once"):
        last_square(tf.constant(0))


def test_assert_on_a_tensor(tier):
    @tf.function
    def checked(x):
        assert x > 0, "must be positive"
        return x

    assert checked(tf.constant(1)) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be positive"):
        checked(tf.constant(0))


def one_sided(x):
    if x > 0:
        y = x
    return y


def changes_dtype(x):
    while x > 0:
        x = tf.cast(x, tf.float32)
    return x


def changes_shape(x):
    for _ in tf.range(2):
        x = tf.stack([x, x])
    return x


def endless_iterator(x):
    for i in itertools.count():
        if x < i:
            break


@pytest.mark.parametrize(
    ("program", "error", "words"),
    [
        (one_sided, ValueError, "'y' must be set in both branches"),
        (changes_dtype, TypeError, "'x'.*int32 and float32"),
        (changes_shape, ValueError, "'x' has shape.*shape_invariants"),
        (endless_iterator, NotImplementedError, "Python iterator"),
        (tf.autograph.experimental.do_not_convert(one_sided), TypeError, "Python bool"),
    ],
)
def test_mistakes_are_explained(program, error, words):
    with pytest.raises(error, match=words):
        tf.function(program)(tf.constant(1))


def test_tracebacks_show_the_users_own_lines():
    def faulty(x):
        if x > 0:
            raise KeyError("here")

    with pytest.raises(KeyError) as caught:
        tf.function(faulty)(tf.constant(1))
    assert caught.traceback[-1].name == "faulty"
    assert caught.traceback[-1].lineno + 1 == faulty.__code__.co_firstlineno + 2


def test_a_function_without_source_still_traces():
    assert tf.function(eval("lambda x: x + 1"))(tf.constant(1)) == 2


def test_the_rows_of_a_ragged_tensor_are_walked_and_counted():
    def weighted(rows):
        total = 0
        for row in rows:
            total = 10 * total + tf.reduce_sum(row)
        return total, len(rows)

    rows = tf.ragged.constant([[1, 2], [], [4]])
    for signature in (None, [tf.RaggedTensorSpec([None, None], tf.int32)]):
        assert list(map(int, tf.function(weighted, signature)(rows))) == [304, 3]


class Vocabulary(list):
    cardinality = 1


def even(count):
    return tf.data.Dataset.range(count).map(lambda x: x % 2 == 0)


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (lambda: [int(tf.constant("12")), int(2 * float(tf.constant("1.5")))], [12, 3]),
        (lambda: sorted(tf.constant([3, 1, 2])), [1, 2, 3]),
        (lambda: sorted(tf.constant([3, 1, 2]), reverse=True), [3, 2, 1]),
        (lambda: max(tf.ones(1), tf.zeros(2), key=lambda x: x.shape[0]), [0, 0]),
        (lambda: [any(even(2).repeat()), any(even(0))], [True, False]),
        (lambda: [all(even(2).repeat()), all(even(1))], [False, True]),
        (lambda: len(zip(even(2), even(3), strict=False)), 2),
        (lambda: len(Vocabulary("abc")), 3),
    ],
)
def test_builtins_take_traced_values(call, wanted):
    assert np.array(tf.function(call)()).tolist() == wanted


def test_branches_keep_the_sign_of_a_zero():
    def zero(is_positive):
        if is_positive:
            return 0.0
        return -0.0

    assert np.signbit(tf.function(zero)(tf.constant(False)))


def operands(a, b):
    flag = 1 if (a and b > 2) or not (b or []) else 0
    return a or b, a and b, a or 7, flag


@pytest.mark.parametrize("pair", [(0, 5), (2, 5), (2, 0), (0, 0)])
def test_and_and_or_give_an_operand(pair):
    assert tuple(map(int, tf.function(operands)(*map(tf.constant, pair)))) == operands(*pair)


def test_a_limited_loop_leaves_an_iterator_its_next_element():
    @tf.function
    def third(numbers):
        for _ in numbers:
            tf.autograph.experimental.set_loop_options(maximum_iterations=2)
        return next(numbers)

    assert third(iter(tf.data.Dataset.range(5))) == 2


def test_a_name_that_nothing_reads_can_be_deleted():
    def tidy(n):
        scratch = n
        if n > 0:
            scratch = n + 1
        for at in tf.range(n):
            square = at * at
        del scratch, square
        return n

    assert tf.function(tidy)(tf.constant(2)) == 2
