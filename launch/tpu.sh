#!/usr/bin/env bash
# Runs jaxseg on a Cloud TPU slice. Set TPU_NAME and ZONE; gcloud's own config gives the project.
#
#   launch/tpu.sh create         queue a slice and wait for it (ACCELERATOR, RUNTIME, SPOT=1)
#   launch/tpu.sh install        install this checkout, with its configs/, on every worker
#   launch/tpu.sh run ARGS...    run `jaxseg ARGS...` on every worker
#   launch/tpu.sh keep ARGS...   all three, and again after each preemption, until the command ends
#   launch/tpu.sh stop           have a running job save and exit
#   launch/tpu.sh delete         give the slice back
set -euo pipefail

: "${TPU_NAME:?Set TPU_NAME}" "${ZONE:?Set ZONE}"
checkout=$(cd "$(dirname "$0")/.." && pwd)
poll=${POLL_SECONDS:-30}

queued() { gcloud compute tpus queued-resources "$1" "$TPU_NAME" --zone="$ZONE" "${@:2}"; }
state() { queued describe --format='value(state.state)'; }
on_workers() { gcloud compute tpus tpu-vm ssh "$TPU_NAME" --zone="$ZONE" --worker=all --command="$1"; }

create() {
  queued create --node-id="$TPU_NAME" --accelerator-type="${ACCELERATOR:-v5litepod-16}" \
    --runtime-version="${RUNTIME:-v2-alpha-tpuv5-lite}" ${SPOT:+--spot}
  await
}

await() {
  local now
  while now=$(state); [[ $now =~ ^(CREATING|ACCEPTED|WAITING_FOR_RESOURCES|PROVISIONING)$ ]]; do
    sleep "$poll"
  done
  [[ $now == ACTIVE ]] && return
  echo "$TPU_NAME is ${now:-gone}, not ACTIVE. Delete it and try again." >&2
  exit 1
}

install() {
  local folder
  folder=$(mktemp -d)
  tar -C "$checkout" --exclude=__pycache__ -cf "$folder/jaxseg.tar" pyproject.toml README.md jaxseg configs
  gcloud compute tpus tpu-vm scp "$folder/jaxseg.tar" "$TPU_NAME:jaxseg.tar" --zone="$ZONE" --worker=all
  rm -r "$folder"
  # uv brings a Python that is new enough, which not every TPU image has.
  on_workers 'mkdir -p jaxseg && cd jaxseg && tar -xf ../jaxseg.tar && python3 -m pip install --user uv &&
    python3 -m uv venv --allow-existing --python 3.12 && python3 -m uv pip install --python .venv -e ".[tpu]"'
}

run() {
  on_workers "cd jaxseg && JAXSEG_CLUSTER=gcetpu .venv/bin/python -m jaxseg.main$(printf ' %q' "$@")"
}

keep() {
  local status
  while true; do
    while [[ $(state 2>/dev/null) == SUSPENDING ]]; do sleep "$poll"; done
    case $(state 2>/dev/null) in
      "") create ;;
      SUSPENDED) delete; create ;;
      *) await ;;
    esac
    set +e
    (set -e; install; run "$@")
    status=$?
    set -e
    ((status)) || return 0
    sleep "$poll" # The state changes a little after the workers go.
    # On a slice that is still there, the fault is the command's, and would only come again.
    [[ $(state) == SUSPEND* ]] || return "$status"
    echo "$TPU_NAME was preempted. Asking for it again." >&2
  done
}

stop() { on_workers "pkill -TERM -f '^[.]venv/bin/python -m jaxseg[.]main' || true"; }
delete() { queued delete --force --quiet; }

case ${1:-} in
  create | install | run | keep | stop | delete) "$@" ;;
  *) sed -n '2,9s/^# \{0,1\}//p' "$0" >&2; exit 2 ;;
esac
