"""What a library does, and what a build refuses, on the host."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from aot_helpers import STRICT, built, jit, tool
from helpers import assert_close, random, run_python

import thalweg as tf

OK, CHECK_FAILED, NULL_ARGUMENT = range(3)
VECTOR = tf.TensorSpec([4])


def collatz(n, x):
    steps = tf.constant(0)
    while n > 1:
        if n % 2 == 0:
            n, x = n // 2, x * 0.5
        else:
            n, x = 3 * n + 1, x + 1
        steps += 1
    return steps, x


def test_loops_and_branches_follow_the_inputs(tmp_path):
    calls = [(np.int32(n), random(5)) for n in (1, 6, 27)]
    results = built(collatz, calls[0], tmp_path).calls(*calls)
    assert [int(result.outputs[0]) for result in results] == [0, 8, 111]
    for arguments, result in zip(calls, results, strict=True):
        assert_close(result.outputs, jit(collatz, *arguments))


def test_written_variables_are_state_which_a_failed_check_leaves_alone(tmp_path):
    calls = tf.Variable(10, dtype=tf.int8, name="calls")
    total = tf.Variable([0.5, 0.5], dtype=tf.float64, name="total")
    table = tf.Variable(np.arange(6.0).reshape(3, 2))

    def add_row(index):
        calls.assign_add(1)
        return total.assign_add(tf.gather(table, index))

    program = built(add_row, [tf.TensorSpec([], tf.int32)], tmp_path)
    results = program.calls(*([np.int32(index)] for index in (1, 3, -1, 2)))
    assert [result.status for result in results] == [OK, CHECK_FAILED, CHECK_FAILED, OK]
    assert [result.state["variable_calls"] for result in results] == [11, 11, 11, 12]
    assert results[2].state["variable_total"].tolist() == [2.5, 3.5]
    assert results[3].outputs[0].tolist() == [6.5, 8.5]
    assert program.library.state_bytes == 24
    assert (calls.numpy(), total.numpy().tolist()) == (10, [0.5, 0.5])


def test_a_check_that_fails_in_a_later_trip_undoes_the_earlier_ones(tmp_path):
    counts = tf.Variable([0, 0, 0], name="counts")

    def tally(indices):
        for index in indices:
            counts.scatter_nd_add([[index]], [1])

    good, bad = [np.int32([2, 0, 2])], [np.int32([1, 1, 3])]
    results = built(tally, good, tmp_path).calls(good, bad)
    assert [result.status for result in results] == [OK, CHECK_FAILED]
    assert [result.state["variable_counts"].tolist() for result in results] == [[1, 0, 2]] * 2


def test_a_training_step_matches_the_jit(tmp_path):
    weights = tf.Variable(random(40, 24))

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softmax(x @ weights) * x[:, :24])
        weights.assign_sub(tape.gradient(loss, weights))
        return loss

    batches = [[random(300, 40, seed=seed)] for seed in range(3)]
    for result, batch in zip(built(step, batches[0], tmp_path).calls(*batches), batches):  # noqa: B905
        assert_close(result.outputs, jit(step, *batch))
        assert_close(list(result.state.values()), [weights])


def test_random_numbers_go_on_from_call_to_call(tmp_path):
    noise = tf.function(lambda: tf.random.normal([3], seed=1))
    results = built(noise, [], tmp_path).calls([], [])
    assert_close([result.outputs[0] for result in results], [noise(), noise()])


def test_any_result_gets_its_own_array(tmp_path):
    def results(x, unused, empty):
        y = x + 1
        return x, y, y, tf.reshape(y, [2, 2]), tf.shape(x), tf.ones([3], tf.bool), empty * 2

    arguments = random(4), random(2), random(0, 3)
    assert_close(built(results, arguments, tmp_path)(*arguments), jit(results, *arguments))


def test_the_last_of_some_narrowed_integers_stays_in_bounds(tmp_path):
    def narrowed(x):
        return [tf.cast(x, dtype) for dtype in (tf.int8, tf.int16, tf.bfloat16)]

    x = np.arange(65, dtype=np.int32) * 1000
    assert_close(built(narrowed, [x], tmp_path)(x), narrowed(x))


def test_winograds_convolution_reports_a_value_that_it_cannot_take(tmp_path):
    weights, image = tf.constant(random(3, 3, 64, 64)), random(1, 12, 12, 64)
    huge = np.where(image > 3, np.float32(np.inf), image)

    def convolve(x):
        return tf.nn.conv2d(x, weights, 1, "SAME")

    usual, refused = built(convolve, [image], tmp_path).calls([image], [huge])
    assert_close(usual.outputs, jit(convolve, image))
    assert refused.status == CHECK_FAILED
    with tf.options(disable="lay_out"):
        assert_close(built(convolve, [image], tmp_path)(huge), jit(convolve, huge))


def test_calls_run_at_once_and_null_is_reported(tmp_path):
    weights = tf.constant(random(200, 200))
    library = tf.aot(lambda x: tf.tanh(x @ x) @ weights, [weights], name="f", out=tmp_path)
    tool("gcc", "-shared", "-Wl,-u,f_run", library.archive, "-o", tmp_path / "f.so")
    run = ctypes.CDLL(tmp_path / "f.so").f_run

    def call(seed):
        x, arena = random(200, 200, seed=seed % 4), np.empty(library.arena_bytes + seed, np.uint8)
        y = np.empty_like(x)
        assert run(x.ctypes, y.ctypes, None, arena[seed:].ctypes) == OK
        assert run(x.ctypes, None, None, arena.ctypes) == NULL_ARGUMENT
        return y

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(call, range(64)))
    np.testing.assert_array_equal(together, [call(seed) for seed in range(4)] * 16)


@pytest.mark.parametrize(("compiler", "language"), [("gcc", "-std=c99"), ("g++", "-std=c++11")])
def test_two_models_link_into_one_program(compiler, language, tmp_path):
    count = tf.Variable(5, name="count")
    tf.aot(lambda x: x * 2, [VECTOR], name="twice", out=tmp_path)
    tf.aot(lambda x: (x * 3, count.assign_add(1)), [VECTOR], name="thrice", out=tmp_path)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "twice.h"
        #include "thrice.h"
        static char arena[TWICE_ARENA_BYTES + THRICE_ARENA_BYTES];
        int main(void) {
          float x[] = {1, 2, 3, 4}, y[TWICE_OUTPUT_0_COUNT], z[THRICE_OUTPUT_0_COUNT];
          int32_t count, shape[TWICE_INPUT_X_RANK] = TWICE_INPUT_X_SHAPE;
          thrice_state state;
          if (sizeof state != THRICE_STATE_BYTES || thrice_init(&state)) return 1;
          state.variable_count[0] *= 10;
          if (twice_run(x, y, NULL, arena) || thrice_run(y, z, &count, &state, arena)) return 1;
          printf("%g %d %d", z[3], count, shape[0]);
        }
    """)
    files = tmp_path / "main.c", f"-L{tmp_path}", "-ltwice", "-lthrice", "-o", tmp_path / "main"
    tool(compiler, language, "-pedantic", *STRICT, *files)
    assert tool(tmp_path / "main") == b"24 51 4"


def test_the_manuals_program_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[1] / "docs/aot.md").read_text()
    python, c = (re.findall(f"```{x}\n(.*?)```", page, re.DOTALL)[0] for x in ("python", "c"))
    run_python(python)
    Path("main.c").write_text(c)
    tool("gcc", *STRICT, "main.c", "-Ibuilt", "built/libtally.a", "-lm")
    tool("./a.out")


def test_a_models_names_become_plain_identifiers(tmp_path):
    names = ["*/ #error {x}\n", "a/b", "A_b", "a_b_1", "int", "é", ""]
    count = tf.Variable(0, name="errno")

    def named(x):
        return {name: x + at for at, name in enumerate(names)} | {"n": count.assign_add(1)}

    program = built(named, [tf.TensorSpec([], tf.int32, name="state */")], tmp_path)
    assert [array.name for array in program.library.inputs] == ["input_state"]
    assert len({array.name for array in program.library.outputs}) == len(names) + 1
    assert "#error" not in program.library.header.read_text()
    assert_close(program(np.int32(1)), jit(named, np.int32(1)))


def test_equal_builds_give_equal_files(tmp_path):
    weights = tf.Variable(random(30, 30))
    folders = tmp_path / "first", tmp_path / "deeper" / "second"
    one, other = (tf.aot(lambda x: x @ weights, [weights * 1], name="f", out=x) for x in folders)
    assert one.archive.read_bytes() == other.archive.read_bytes()
    assert weights.numpy().tobytes() not in one.archive.read_bytes(), "the matrix is not packed"


def test_a_list_that_grows_to_a_known_size_gets_room_for_that(tmp_path):
    def pick(x, at):
        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        return rows.write(0, x).write(6, -x).read(at)

    x = random(300)
    last, past = built(pick, [x, np.int32(0)], tmp_path).calls([x, np.int32(6)], [x, np.int32(7)])
    assert_close(last.outputs, -x)
    assert past.status == CHECK_FAILED


def grows(x):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for at in tf.range(tf.cast(x[0], tf.int32)):
        rows = rows.write(at, x)
    return rows.read(0)


def lengthens(x):
    shapes = [tf.TensorShape([None])]
    return tf.while_loop(lambda y: y[0] < 9, lambda y: [tf.concat([y + 1, y], 0)], [x], shapes)


def in_a_branch(x):
    return tf.cond(x[0] > 0, lambda: tf.reduce_sum(tf.unique(x)[0]), lambda: x[0])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.where(x > 0), r"Where: the node 'Where' .* only Python(.|\n)*test_aot.py"),
        (in_a_branch, r"Unique\w*: the node 'Unique(.|\n)*tf.unique\(x\)"),
        (lambda x: tf.zeros([tf.cast(x[0], tf.int32)]), "Fill: .* depends on the value"),
        (lengthens, "While: .* differ in shape"),
        (grows, r"TensorListSetItem: the node .* may grow(.|\n)*rows.write"),
        (lambda x: tf.constant("text"), "Output 0 is a string"),
    ],
)
def test_what_cannot_be_compiled_is_named(function, message, tmp_path):
    with pytest.raises(tf.errors.UnimplementedError, match=message):
        tf.aot(function, [VECTOR], name="f", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "../f"}, "`name`"),
        ({"target": "riscv64-linux-gnu"}, "no target 'riscv64-linux-gnu'.*armeabi-v7a"),
        ({"target": "x86", "cpu": "avx2"}, "`cpu`"),
        ({"input_signature": [tf.TensorSpec([None])]}, "leaves some open"),
    ],
)
def test_a_wrong_argument_is_named(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tf.aot(tf.abs, **{"input_signature": [VECTOR], "name": "f", "out": tmp_path} | options)


def test_shapes_that_do_not_fit_name_the_op(tmp_path):
    add = tf.function(lambda x, y: x + y, input_signature=[tf.TensorSpec([None])] * 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"AddV2(.|\n)*test_aot.py"):
        tf.aot(add, [VECTOR, tf.TensorSpec([3])], name="f", out=tmp_path)


def test_a_failed_write_leaves_the_older_files(tmp_path, monkeypatch):
    tf.aot(tf.abs, [VECTOR], name="f", out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def fill_disk(file, *_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("thalweg._aot.library.write_archive", fill_disk)
    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"libf\.a"):
        tf.aot(tf.abs, [tf.TensorSpec([9])], name="f", out=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_a_parameter_may_have_the_name_of_the_states_type(compiler, tmp_path):
    library = tf.aot(lambda state: state + 1, [VECTOR], name="input", out=tmp_path)
    tool(compiler, "-fsyntax-only", *STRICT, library.header)
