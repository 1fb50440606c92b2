"""Runs the long checks. Most live outside the project, and it says which it could not find."""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import names

ROOT = Path(__file__).resolve().parents[1]
KERAS = "keras==3.15.1"
KERAS_FOLDERS = "layers ops losses metrics optimizers trainers models callbacks saving".split()
# The other tests of export are for converters, which need TensorFlow itself.
KERAS_FOLDERS += ["export/saved_model_test.py", "export/tfsm_layer_test.py"]
THALWEG = ["-m", "thalweg", "run"]
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--continue-on-collection-errors"]


def run(*command, cwd, log=None, **environment):
    """Shows the command's output and insists that it succeeds, or else keeps a log to be judged."""
    settings = os.environ | {"PYTHONPATH": str(ROOT / "src")} | environment
    finished = subprocess.run(command, cwd=cwd, env=settings, capture_output=log is not None)
    if log is not None:
        log.write_bytes(finished.stdout + finished.stderr)
    else:
        finished.check_returncode()


def cases(folder, options):
    run(sys.executable, *THALWEG, *PYTEST, "--tb=line", folder, cwd=options.work)


def docstrings(runner, options):
    recorded = options.work / "docs.pickle"
    if not recorded.exists():
        run(options.tensorflow, runner, "record", recorded, cwd=options.work)
    run(sys.executable, *THALWEG, runner, "check", recorded, cwd=options.work)


def published_files(runner, options):
    folder = runner.parents[1] / "public-files"
    run(sys.executable, *THALWEG, runner, "check", folder, cwd=options.work)


def exchange(tool, options):
    """Each side writes every op's case and some whole programs, and the other side reads them."""
    pythons = {"thalweg": [sys.executable, *THALWEG], "tensorflow": [options.tensorflow]}
    scripts = [tool, ROOT / "tests" / "saved_programs.py", ROOT / "tests" / "record_programs.py"]
    for script, (writer, reader) in itertools.product(scripts, itertools.permutations(pythons)):
        print(f"{script.stem}, from {writer} to {reader}", flush=True)
        folder = options.work / f"{script.stem}-{writer}"
        shutil.rmtree(folder, ignore_errors=True)
        for side, verb in ((writer, "write"), (reader, "read")):
            run(*pythons[side], script, verb, folder, cwd=options.work, TF_CPP_MIN_LOG_LEVEL="3")


def outcomes(report):
    """Each test that was not skipped, and whether it passed."""
    if not report.exists():
        sys.exit(f"The tests ended without a report. See {report.with_suffix('.log')}.")
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        module, _, owner = case.get("classname").rpartition(".")
        name = f"{module.replace('.', '/')}.py::{owner}::{case.get('name')}"
        if not owner:
            # A whole file could not be imported.
            name = f"{case.get('name').replace('.', '/')}.py"
        tags = {child.tag for child in case}
        if "skipped" not in tags:
            found[name] = not tags & {"failure", "error"}
    return found


def keras(conftest, options):
    suite = options.work / "suite"
    if not suite.exists():
        install = ["-m", "pip", "install", "-q", "--no-deps", "--target", suite, KERAS]
        subprocess.run([options.others, *install], check=True)
    shutil.copyfile(conftest, suite / "conftest.py")
    # Without settings of its own, the suite would take this project's, and name its tests by them.
    (suite / "pytest.ini").write_text("[pytest]\n")

    def test(label, python, tests, **environment):
        report = options.work / f"keras-{label}.xml"
        report.unlink(missing_ok=True)
        command = [*python, *PYTEST, "--tb=short", f"--junitxml={report}", *tests]
        run(*command, cwd=suite, log=report.with_suffix(".log"), **environment)
        return outcomes(report)

    def shard(label):
        folders = [f"keras/src/{folder}" for folder in KERAS_FOLDERS]
        python = [options.others, *THALWEG]
        return test(label.replace("/", "-of-"), python, folders, SHARD=label, THALWEG_THREADS="1")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        parts = list(pool.map(shard, options.shards))
    passed = {name: verdict for part in parts for name, verdict in part.items()}
    failed = sorted(name for name, verdict in passed.items() if not verdict)
    if failed:
        # TensorFlow's environment borrows what the tests import, after its own packages.
        libraries = (packages_of(python) for python in (options.tensorflow, options.others))
        theirs = test("tensorflow", [options.tensorflow], failed, PYTHONPATH=":".join(libraries))
        if not theirs:
            sys.exit(f"TensorFlow ran none of the {len(failed)} failures. See {options.work}.")
        passed = dict.fromkeys(filter(passed.get, passed), True)
        for name in filter(theirs.get, theirs):
            passed[name] = False
            print(f"FAIL {name}")
    totals = Counter(name.split("/")[2] for name in passed)
    passes = Counter(name.split("/")[2] for name, verdict in passed.items() if verdict)
    print(", ".join(f"{area} {passes[area]}/{count}" for area, count in totals.most_common()))
    print(f"{passes.total()} of the {totals.total()} Keras tests that TensorFlow passes also pass")


def packages_of(python):
    ask = "import sysconfig; print(sysconfig.get_path('purelib'))"
    return subprocess.check_output([python, "-c", ask], text=True).strip()


def table(uses, options):
    theirs = json.loads(subprocess.check_output([options.tensorflow, names.__file__]))
    page = ROOT / "docs" / "compatibility.md"
    page.write_text(names.with_table(page.read_text(), theirs, uses))
    print(f"Wrote the table of names in {page.relative_to(ROOT)}")


def gpu(tool, options):
    if subprocess.run([sys.executable, tool]).returncode:
        sys.exit("The CUDA and ROCm devices do not pass the vendors' compilers and headers.")


# Each check, and what it needs. A relative path starts in the folder of outside checks.
CHECKS = {
    "cases": (cases, "cases"),
    "docstrings": (docstrings, "tools/doc_examples.py"),
    "files": (published_files, "tools/public_files.py"),
    "exchange": (exchange, ROOT / "tools" / "exchange_ops.py"),
    "keras": (keras, "tools/keras_conftest.py"),
    "names": (table, "api/by-use.tsv"),
    "gpu": (gpu, ROOT / "tools" / "gpu_compile.py"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=os.path.abspath, help="the folder of outside checks")
    parser.add_argument("tensorflow", type=os.path.abspath, help="a Python that has TensorFlow")
    parser.add_argument("others", type=os.path.abspath, help="one with what Keras's tests import")
    parser.add_argument("--only", nargs="+", default=CHECKS, choices=CHECKS)
    every_shard = [f"{index}/8" for index in range(8)]
    parser.add_argument("--shards", nargs="+", default=every_shard, help="such as 3/60")
    parser.add_argument("--work", type=Path, default=ROOT / "build" / "conformance")
    options = parser.parse_args()
    options.work = options.work.resolve()
    options.work.mkdir(parents=True, exist_ok=True)
    absent, failed = [], []
    for name in options.only:
        check, needed = CHECKS[name]
        path = Path(options.shared, needed)
        if path.exists():
            print(f"\n{name}", flush=True)
            try:
                check(path, options)
            except subprocess.CalledProcessError as error:
                failed.append(f"`{name}` failed: {error}")
        else:
            absent.append(f"Could not find {path}, so `{name}` did not run.")
    if absent:
        absent.append("Say where the checks are: make conformance SHARED=FOLDER")
    if failed or absent:
        sys.exit("\n".join(failed + absent))


if __name__ == "__main__":
    main()
