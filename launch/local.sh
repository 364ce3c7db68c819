#!/usr/bin/env bash
# Runs one jaxseg command as N processes on this machine, as N hosts would run it.
#
#   launch/local.sh 2 train --config quickstart
#
# The processes use the CPU. With JAX_PLATFORMS=cuda, each takes one GPU.
# PYTHON names the interpreter, if it is not the active environment's or this checkout's .venv.
set -euo pipefail

if [[ $# -lt 2 || ! $1 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 N JAXSEG_ARGUMENTS..." >&2
  exit 2
fi
count=$1
shift
PATH=${VIRTUAL_ENV:-$(dirname "$0")/../.venv}/bin:$PATH
python=${PYTHON:-python3}
port=$("$python" -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
export JAXSEG_COORDINATOR=127.0.0.1:$port JAX_COORDINATOR_BIND_ADDRESS=127.0.0.1:$port
export JAXSEG_PROCESSES=$count JAX_PLATFORMS=${JAX_PLATFORMS:-cpu}

pids=()
# Background jobs ignore Ctrl-C, so it is passed on as SIGTERM, on which jaxseg saves and exits.
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' INT TERM
for ((id = 0; id < count; id++)); do
  JAXSEG_PROCESS_ID=$id JAX_LOCAL_DEVICE_IDS=$id "$python" -m jaxseg.main "$@" &
  pids+=($!)
done

status=0
for pid in "${pids[@]}"; do
  # A signal ends `wait` early, while the process is still saving.
  while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done
  wait "$pid" || { code=$?; ((status)) || status=$code; }
done
exit "$status"
