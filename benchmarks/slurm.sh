#!/usr/bin/env bash
# A private SLURM cluster of two nodes on this machine, cut off from its network. srun prepares, trains and evaluates
# on it; a job is signalled and requeued; and a plain sbatch script runs as one process.
# Needs root, iproute2, and Debian's slurm-wlm and munge.  Usage: benchmarks/slurm.sh PYTHON
set -euo pipefail
if [ -z "${IN_OWN_NAMESPACES:-}" ]; then  # so that every daemon ends with this script
    IN_OWN_NAMESPACES=1 exec unshare --net --pid --fork --kill-child --mount-proc "$0" "$@"
fi
python=$1 work=$(mktemp -d) raw=$(realpath "$(dirname "$0")/../domino_pipe/demo_data")
trap 'rm -rf "$work"' EXIT
ip link set lo up
ip addr add 10.77.0.1/32 dev lo  # SLURM resolves no name on a machine with only a loopback address
printf '127.0.0.1 localhost %s node1 node2\n' "$(hostname)" > "$work/hosts"
mount --bind "$work/hosts" /etc/hosts
cat > "$work/slurm.conf" <<CONF
ClusterName=domino
SlurmctldHost=$(hostname -s)
AuthInfo=socket=$work/munge.socket
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
StateSaveLocation=$work/state
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/%n.pid
SlurmdSpoolDir=$work/%n
NodeName=node[1-2] NodeHostname=$(hostname -s) Port=[17001-17002] CPUs=2
PartitionName=all Nodes=ALL Default=YES
CONF
export SLURM_CONF=$work/slurm.conf
mungekey --create --keyfile "$work/munge.key"
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" --pid-file "$work/munge.pid" \
    --log-file "$work/munge.log" --seed-file "$work/munge.seed"
slurmctld
slurmd -N node1
slurmd -N node2

await() { timeout 300 sh -c "until $1; do sleep 0.2; done"; }
command=("$python" -m domino_pipe)
train=(train "$work/cases" --config demo data.device=cpu train.steps=150)
srun --nodes 2 --kill-on-bad-exit "${command[@]}" prepare "$raw" "$work/cases" --config demo
srun --nodes 2 --kill-on-bad-exit "${command[@]}" "${train[@]}" --out "$work/unbroken"
srun --nodes 2 --kill-on-bad-exit "${command[@]}" evaluate "$work/unbroken" "$work/cases" --out "$work/scores" --no-report
echo "ok: srun prepares, trains and evaluates on two nodes"

submit() {
    sbatch --parsable --nodes 2 --ntasks-per-node 1 --requeue --open-mode append --output "$work/$1.log" --wrap "${*:2}"
}
job=$(submit broken srun --kill-on-bad-exit "${command[@]}" "${train[@]}" --out "$work/broken")
await "test -e $work/broken/latest.pt"
scancel --signal USR1 "$job"
await "grep -qs 'SIGUSR1: saved step' $work/broken.log"
job=$(submit broken srun --kill-on-bad-exit "${command[@]}" "${train[@]}" --out "$work/broken")
await "grep -qs Resuming $work/broken.log"
scontrol requeue "$job"
await "grep -qs 'SIGTERM: saved step' $work/broken.log"
await "scontrol update JobId=$job StartTime=now 2> /dev/null"
await "grep -qs 'trained for 150 steps' $work/broken.log"
grep -E 'saved step|Resuming' "$work/broken.log"
"$python" "$(dirname "$0")/same_weights.py" "$work/unbroken" "$work/broken"
echo "ok: signalled, submitted again and requeued, the run reaches the same weights"

submit plain "${command[@]}" "${train[@]}" --out "$work/plain" train.steps=5 > /dev/null
await "grep -qs 'trained for 5 steps' $work/plain.log"
grep 'on 1 x cpu' "$work/plain.log"
echo "ok: a plain sbatch script is one process"
