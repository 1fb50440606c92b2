"""libtensorflow, from C and C++ programs that are compiled against its own headers."""

import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from c_programs import SOURCES, THALWEG, build, output_of
from helpers import run_python

from thalweg._capi import binding, building, declarations
from thalweg._core.loading import import_package

pytestmark = pytest.mark.usefixtures("c_compilers")
MANUAL = Path(__file__).parents[1] / "docs" / "c-api.md"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capi") / "a földer"
    output_of(*THALWEG, "capi", "--out", folder)
    return folder


def linked(source, library):
    flags = [f"-I{library}/include", f"-L{library}/lib", f"-Wl,-rpath,{library}/lib"]
    return build(source, library / Path(source).stem, *flags, "-ltensorflow")


@pytest.fixture(scope="module")
def stress(library):
    return linked("stress.cc", library)


@pytest.fixture(scope="module")
def model(library):
    output_of(*THALWEG, "run", SOURCES / "model.py", library / "model")
    return library / "model"


def test_a_client_prints_what_it_does_on_tensorflow_with_no_variable_set(library, model):
    settings = {"THALWEG_PLUGINS": "", "THALWEG_CACHE": os.environ["THALWEG_CACHE"]}
    # Those of some other Python do no harm either.
    settings |= {"PYTHONHOME": "/nowhere", "PYTHONPATH": "/nowhere"}
    command = [linked("client.cc", library), model]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, cwd="/")
    assert (done.stdout, done.stderr) == ((SOURCES / "client.txt").read_text(), "")


def test_the_manuals_program_runs(library, model):
    (library / "predict.c").write_text(re.search(r"```c\n(.*?)```", MANUAL.read_text(), re.S)[1])
    program = linked(str(library / "predict.c"), library)
    assert output_of(program, model) == "0.119 0.881\n"


def test_each_header_is_c_and_stands_alone(library):
    headers = list((library / "include").rglob("*.h"))
    assert len(headers) > 15
    output_of(
        "cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", f"-I{library}/include", *headers
    )


def test_the_library_has_tensorflows_names(library):
    assert "libtensorflow.so.2" in output_of("readelf", "-d", library / "lib/libtensorflow.so")
    symbols = output_of("nm", "-D", library / "lib/libtensorflow_framework.so.2")
    assert "TF_SessionRun@@tensorflow" in symbols
    assert "-ltensorflow" in (library / "lib/pkgconfig/tensorflow.pc").read_text()


def test_the_manual_lists_just_the_functions_that_are_not_built():
    import_package("thalweg._capi")
    built = {*binding.IMPLEMENTATIONS, *declarations.written_in_c()}
    lacking = {name for name in declarations.functions() if name not in built}
    listed = set(re.findall(r"TFE?_\w+", MANUAL.read_text().partition("## Not built")[2]))
    assert listed == {name for name in lacking if not re.match("TFE?_Delete", name)}


def test_a_loop(stress):
    assert output_of(stress, "loops") == "loop: type 3 [ ] 192\n"


def test_bad_arguments_give_statuses(stress):
    assert output_of(stress, "bad_arguments") == "1 1\n"


def test_many_threads(stress):
    assert output_of(stress, "threads") == "Ctrl-C is the program's: 1\n"


def test_exit_while_threads_run_and_compile(stress, tmp_path):
    assert output_of(stress, "exit", THALWEG_CACHE=str(tmp_path)) == "leaving\n"


def test_a_hundred_thousand_calls_leak_nothing(stress):
    # In KB. The allocator itself moves by about 250, however many calls there are.
    assert int(output_of(stress, "leaks", "5000")) < 500


def test_a_private_dlopen(library):
    program = build("local.c", library / "local", f"-I{library}/include", "-ldl")
    assert output_of(program, library / "lib/libtensorflow.so") == "1 0 \n" * 2


def test_a_python_that_loads_the_library_serves_it(library):
    run_python(f"""
        import ctypes, sys
        library = ctypes.CDLL({str(library / "lib/libtensorflow.so")!r})
        library.TF_NewGraph.restype = ctypes.c_void_p
        assert library.TF_NewGraph() and "thalweg._capi.graphs" in sys.modules
    """)


def test_two_tasks_share_keys(stress):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = [each.getsockname()[1] for each in (a, b)]
    tasks = " ".join(f'tasks {{key: {n} value: "127.0.0.1:{x}"}}' for n, x in enumerate(ports))

    def task(index):
        server = (
            f'cluster {{job {{name: "worker" {tasks}}}}} job_name: "worker" task_index: {index}'
        )
        return output_of(stress, "coordinate", server, "ab"[index], "ba"[index])

    with ThreadPoolExecutor() as pool:
        for other, said in zip("ba", pool.map(task, range(2)), strict=True):
            assert said == f"set twice: code 6\nfrom {other}\ndeleted: code 4\n"


def test_a_c_program_loads_a_plugin(library, stress):
    plugin = build("plugin.cc", library / "sim.so", "-shared", "-fPIC", f"-I{library}/include")
    assert output_of(stress, "plugin", plugin).splitlines() == [
        "/job:localhost/replica:0/task:0/device:SIM:0: type 1 [ 2 ] 2.0000 4.0000",
        "without a copy: code 3",
        "its op: type 1 [ ] -3.0000",
    ]


def test_it_says_what_the_machine_lacks(tmp_path, monkeypatch):
    done = subprocess.run(
        [*THALWEG, "capi", "--out", tmp_path],
        env=os.environ | {"CC": "no-such-cc"},
        capture_output=True,
        text=True,
    )
    assert done.returncode and "needs a C compiler" in done.stderr
    assert "Traceback" not in done.stderr
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setattr("sysconfig.get_config_var", lambda name: "none")
    with pytest.raises(Exception, match="needs a shared libpython"):
        building.build_library(str(tmp_path))


def test_a_library_whose_python_has_gone_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(building, "_python_library", lambda: "/gone/libpython.so")
    building.build_library(str(tmp_path))
    program = build("local.c", tmp_path / "local", f"-I{tmp_path}/include", "-ldl")
    assert "9 libtensorflow could not start" in output_of(
        program, tmp_path / "lib/libtensorflow.so"
    )
