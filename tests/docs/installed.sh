#!/usr/bin/env bash
# Install the package into an empty environment outside the checkout, and run the manual's examples
# there. With no argument this installs a wheel; else it gives its arguments to pip.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv "mon environnement"
python="$scratch/mon environnement/bin/python"
if [ $# -eq 0 ]; then
    "$python" -m pip wheel --quiet --no-deps "$root"
    set -- --constraint "$root/requirements/pins.txt" ./*.whl
fi
"$python" -m pip install --quiet ${WHEELS:-} "$@" scikit-learn pytest pytest-xdist
MANUAL_IN_SHELL=1 "$python" -m pytest --numprocesses auto -p no:cacheprovider "$root/tests/docs"
