"""What happens when PyTorch is absent or of another release. These tests do not need it."""

import re
from pathlib import Path

import pytest
from helpers import run_python

SOURCE = Path(__file__).parents[1] / "src" / "thalweg"


def test_thalweg_does_not_import_pytorch_unless_asked():
    run_python("""
        import sys
        import thalweg as tf
        assert tf.function(tf.square, jit_compile=True)(3.0) == 9 and "torch" not in dir(tf)
        assert "torch" not in sys.modules
    """)


def test_without_pytorch_the_error_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import thalweg.torch"
    assert "thalweg[torch]" in run_python(code, check=False).stderr


@pytest.mark.parametrize("release", ["2.4.1+cpu", "3.0.0a0+git1234"])
@pytest.mark.parametrize("module", ["thalweg.torch", "thalweg._torch.graphs.backend"])
def test_an_unsupported_release_is_named(release, module, tmp_path):
    (tmp_path / "torch.py").write_text(f"__version__ = {release!r}")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import {module}"
    error = run_python(code, check=False).stderr.splitlines()[-1]
    assert error.startswith("ImportError: Thalweg works with PyTorch 2.") and release in error


def test_pytorchs_private_names_are_in_one_file():
    private = re.compile(r"\btorch(\.\w+)*\._(?!_)|from torch\S* import _|\._(schema|version)\b")
    files = [SOURCE / "torch.py", *(SOURCE / "_torch").rglob("*.py")]
    users = [path.name for path in files if private.search(path.read_text())]
    assert users == ["private.py"]
