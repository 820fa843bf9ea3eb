#!/usr/bin/env bash
# Run the tests of the native code under the address and undefined-behaviour sanitizers, with each
# instruction set of this machine. It needs Linux, g++, and a `python` with hamflow[test] installed.
# CXXFLAGS=-DHAMFLOW_VECTOR_BYTES=64 tries the loops of AVX-512 on a processor without it.
set -euo pipefail
cd "$(dirname "$0")/.."

sets="$(python -c 'from hamflow._native import loading; print(*loading.instruction_sets())')"
copy="$(mktemp -d)"
trap 'rm -rf "$copy"' EXIT
cp -r hamflow tests pyproject.toml "$copy"
cd "$copy"

checks="-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
# shellcheck disable=SC2086
CXX=g++ CXXFLAGS="-O1 -g1 -D_GLIBCXX_ASSERTIONS $checks ${CXXFLAGS:-}" python -m hamflow._native.build $sets

# Python and XLA keep memory until the end on purpose, so leaks are not looked for.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=32:malloc_context_size=0 PYTHONPATH="$copy" \
    python -m pytest -q -n 2 -m "" --dist load --capture=sys tests/sums/test_native_sums.py \
    tests/images/test_native_voxels.py
