# Sourced by the scripts beside it: makes .venv with the extras in $1 and puts it on the PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

stamp=".venv/installed-${1:-core}"
if ! cmp -s pyproject.toml "$stamp"; then
  "${PYTHON:-python3}" -m venv .venv
  .venv/bin/python -m pip install --quiet --editable ".${1:+[$1]}"
  cp pyproject.toml "$stamp"
fi
export PATH="$PWD/.venv/bin:$PATH"
unset PYTHON
