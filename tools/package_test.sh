#!/bin/bash
# Installs Thalweg outside the checkout, from a wheel and from a git URL, and runs the example with
# no compiler on the path. The first uses the oldest Keras and llvmlite that Thalweg supports.
set -euo pipefail
root=$(git rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m build -q --wheel --outdir "$scratch" "$root"
"${PYTHON:-python3}" -m venv "$scratch/env"
cp "$root/examples/digits.py" "$scratch"
cd "$scratch"

run_example() {
  PATH=$scratch/env/bin THALWEG_CACHE=$scratch/cache thalweg run digits.py --epochs 1 | tee report
  grep -q 'held-out images: 9' report
}

env/bin/pip install -q "$(echo thalweg-*-py3-none-any.whl)[keras]" 'keras==3.15.*' 'llvmlite==0.45.*'
env/bin/pip install -q --no-deps mlxtend
run_example
env/bin/pip install -q pytest hypothesis
env/bin/pytest -q -p no:cacheprovider "$root/tests/test_keras.py"

env/bin/pip install -q "$root/examples/sample_plugin"
env/bin/thalweg devices | grep 'GPU:0 .*Sample .*default'
env/bin/thalweg conformance GPU --shard 1/100

env/bin/pip uninstall -q -y thalweg thalweg-sample-plugin keras llvmlite
# The pip that comes with Python 3.11 refuses a named URL without a host.
env/bin/pip install -q "thalweg[keras] @ git+file://localhost$root"
run_example
