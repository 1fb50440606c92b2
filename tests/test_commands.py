"""`thalweg run`, `thalweg.install` and the `tensorflow` alias."""

import subprocess
import sys

from helpers import run_python

SCRIPT = """
import sys
import neighbour
import tensorflow as tf
from tensorflow.math import reduce_sum
print(__name__, sys.argv[1:], tf.__version__, int(reduce_sum(neighbour.NUMBERS)))
sys.exit(3)
"""


def thalweg(*arguments, folder):
    command = [sys.executable, "-m", "thalweg", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_run_behaves_like_python(tmp_path):
    folder = tmp_path / "my prögrams"
    folder.mkdir()
    (folder / "neighbour.py").write_text("NUMBERS = [1, 2]")
    (folder / "train.py").write_bytes(SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"))
    as_script = thalweg("run", str(folder / "train.py"), "-m", "--help", folder=tmp_path)
    as_module = thalweg("run", "-m", "train", "-m", "--help", folder=folder)
    for result in (as_script, as_module):
        assert (result.stdout, result.returncode) == ("__main__ ['-m', '--help'] 2.21.0 3\n", 3)


def test_a_missing_script_is_named(tmp_path):
    result = thalweg("run", "absent.py", folder=tmp_path)
    assert result.returncode == 2 and "'absent.py'" in result.stderr
    assert "Traceback" not in result.stderr


def test_install_serves_tensorflow_and_keras():
    code = """
        import thalweg
        thalweg.install()
        import tensorflow, keras
        from tensorflow.keras.layers import Dense
        import tensorflow.keras.optimizers as optimizers
        assert tensorflow is thalweg and Dense is keras.layers.Dense
        assert optimizers.Adam is keras.optimizers.Adam
    """
    run_python(code)


def test_install_refuses_to_replace_a_real_tensorflow():
    code = "import sys, thalweg; sys.modules['tensorflow'] = sys; thalweg.install()"
    assert "already imported" in run_python(code, check=False).stderr


WANDERER = """
import os
import tensorflow as tf

@tf.function
def size(x):
    return x if x > 0 else -x

os.chdir(os.path.dirname(__file__))
print(os.path.isabs(__file__), int(size(tf.constant(-2))))
"""


def test_a_script_may_change_the_folder(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "wander.py").write_text(WANDERER)
    assert thalweg("run", "inner/wander.py", folder=tmp_path).stdout == "True 2\n"


def test_a_safe_path_is_left_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    (tmp_path / "show.py").write_text("import sys; print(sys.path[0])")
    expected = subprocess.check_output([sys.executable, "show.py"], cwd=tmp_path, text=True)
    assert thalweg("run", "show.py", folder=tmp_path).stdout == expected
