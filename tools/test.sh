#!/usr/bin/env bash
# Installs jaxseg and its test tools into .venv and runs the tests. Arguments go to pytest.
source "$(dirname "$0")/setup.sh" dev
pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal "$@"
