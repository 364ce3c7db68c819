#!/usr/bin/env bash
# Installs jaxseg into .venv and runs the quickstart.
source "$(dirname "$0")/setup.sh" ""
jaxseg train --config quickstart "$@"
