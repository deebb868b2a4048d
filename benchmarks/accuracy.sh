#!/usr/bin/env bash
# Trains preset ahmed_rans with two seeds, and PhysicsNeMo's DoMINO for 6 minutes, each on one core, and scores them.
# Run from the checkout. Usage: benchmarks/accuracy.sh RUNS OUT PYTHON [PEER_PYTHON]
# PEER_PYTHON needs this package too: PEER_PYTHON -m pip install -e .
set -euo pipefail
runs=$1 out=$2 python=$3 peer=${4:-}
export OMP_NUM_THREADS=1

"$python" -m domino_pipe prepare "$runs" "$out/cases" --config ahmed_rans
for seed in 0 1; do
    "$python" -m domino_pipe train "$out/cases" --out "$out/seed_$seed" --config ahmed_rans data.seed=$seed data.device=cpu
    "$python" -m domino_pipe evaluate "$out/seed_$seed" "$out/cases" --out "$out/seed_$seed/scores"
done
if [ -n "$peer" ]; then
    "$peer" -m domino_pipe train "$out/cases" --out "$out/peer" --config benchmarks/peer_domino.yaml data.device=cpu
    "$peer" -m domino_pipe evaluate "$out/peer" "$out/cases" --out "$out/peer/scores"
fi
