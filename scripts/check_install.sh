#!/usr/bin/env bash
# Install the last commit with no compiler on the PATH, and run the demo on the native sums: from
# git, and from one wheel on the oldest and the newest JAX. It takes about ten minutes.
# Give the newest Python that you have, since an old one cannot have the newest JAX.
set -euo pipefail
newest="$(command -v "${1:?Give a Python for the newest JAX, such as python3.13.}")"
oldest="$(python3 -c 'import sys; print(sys.executable)')"
project="$(cd "$(dirname "$0")/.." && pwd)"

work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir tools
ln -s "$(command -v git)" tools

without_compiler() {
    env -u CXX -u PYTHONPATH PATH="$work/tools" XDG_CACHE_HOME="$work/cache" "$@"
}

check() {  # an environment's name, its Python, and what to install
    "$2" -m venv "$1"
    without_compiler "$1/bin/pip" install -q "${@:3}"
    without_compiler "$1/bin/hamflow" versions | grep -E '^(python|jax|sums) ' | tee versions.txt
    grep -q '^sums *native' versions.txt
    without_compiler "$1/bin/hamflow" demo --json --out "$1/demo" | grep '"converged": true'
}

check from-git "$oldest" "git+file://$project"
without_compiler from-git/bin/pip wheel -q --no-deps -w dist "git+file://$project"
ls dist
check oldest "$oldest" dist/*.whl "jax==0.10.1"
check newest "$newest" dist/*.whl
