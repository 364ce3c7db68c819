#!/usr/bin/env bash
# Runs one jaxseg command on a Slurm cluster, with one task for each GPU.
#
#   sbatch --nodes=2 --gpus-per-node=4 --ntasks-per-node=4 --cpus-per-task=8 \
#     launch/slurm.sh train --data /shared/roads --workdir /shared/runs/roads
#
# A preempted job is queued again and resumes. Two minutes before the time limit the run saves and
# stops; submit it again to go on. PYTHON names the interpreter that has jaxseg installed.
#SBATCH --job-name=jaxseg
#SBATCH --requeue
#SBATCH --signal=TERM@120
#SBATCH --open-mode=append
set -euo pipefail

export JAXSEG_CLUSTER=slurm
# Some releases of srun do not inherit this from sbatch.
exec srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  "${PYTHON:-python3}" -m jaxseg.main "$@"
