#!/usr/bin/env bash
# Run the tests on Python 3.13 with the newest dependencies, and on 3.11 with the oldest allowed.
# It needs uv. Give "newest" or "oldest" to run only one; further arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

for kind in ${1:-newest oldest}; do
    case "$kind" in
        newest) python=3.13 resolution=highest ;;
        oldest) python=3.11 resolution=lowest-direct ;;
        *) echo "Give newest or oldest, not $kind." >&2 && exit 2 ;;
    esac
    uv venv -q --clear --python "$python" ".venv-$kind"
    uv pip install -q --python ".venv-$kind" --resolution "$resolution" -e ".[test]"
    ".venv-$kind/bin/pytest" -q -n 2 -m "" "${@:2}"
done
