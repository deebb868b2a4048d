#!/usr/bin/env bash
# Two torchrun nodes in two network namespaces, joined by a veth pair. They prepare, train and evaluate; carry on
# after a rank is killed, and after a node is replaced; and end when the wire between them is cut.
# Needs root, iproute2 and util-linux.  Usage: benchmarks/two_nodes.sh PYTHON
set -euo pipefail
python=$1 work=$(mktemp -d) net=domino$$
kill_node() { ip netns pids "$net$1" | xargs -r kill -9; }
trap 'for node in 1 2; do kill_node $node; ip netns del $net$node; done; rm -rf "$work"' EXIT
printf '127.0.0.1 localhost\n10.77.0.1 node1\n10.77.0.2 node2\n' > "$work/hosts"
ip netns add ${net}1
ip netns add ${net}2
ip link add wire netns ${net}1 type veth peer name wire netns ${net}2
for node in 1 2; do
    ip -n $net$node addr add 10.77.0.$node/24 dev wire
    ip -n $net$node link set wire up
    ip -n $net$node link set lo up
done

# Each node has a host name of its own; `ip netns exec` keeps the mount private.
on_node() {
    ip netns exec "$net$1" unshare --uts sh -c 'hostname "$1"; mount --bind "$2" /etc/hosts; shift 2; exec "$@"' - \
        "node$1" "$work/hosts" env DOMINO_PIPE_THREADS=1 timeout 400 "$python" -m torch.distributed.run --nnodes 2 \
        --nproc-per-node 1 --max-restarts "${restarts:-0}" --rdzv-backend c10d --rdzv-endpoint node1:29400 \
        --rdzv-conf keep_alive_interval=1 -m domino_pipe "${@:2}"
}
on_both() {
    on_node 2 "$@" &
    on_node 1 "$@"
    wait $!
}
await() { timeout 200 sh -c 'until [ -e "$0" ]; do sleep 0.1; done' "$1"; }
same_weights() { "$python" "$(dirname "$0")/same_weights.py" "$work/unbroken" "$work/$1"; }
train=(train "$work/cases" --config demo data.device=cpu train.steps=150)

on_both prepare "$(dirname "$0")/../domino_pipe/demo_data" "$work/cases" --config demo
on_both "${train[@]}" --out "$work/unbroken"
on_both evaluate "$work/unbroken" "$work/cases" --out "$work/scores" --no-report data.device=cpu
echo "ok: two nodes prepare, train and evaluate"

restarts=3 on_both "${train[@]}" --out "$work/restarted" &
await "$work/restarted/latest.pt"
kill -9 "$(ip netns pids ${net}2 | xargs -I{} grep -ls LOCAL_RANK= /proc/{}/environ | cut -d/ -f3)"
wait $!
same_weights restarted
echo "ok: with one rank killed, the run restarts and reaches the same weights"

export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1  # or torchrun never tells a newcomer where rank 0 is
restarts=3 on_node 1 "${train[@]}" --out "$work/replaced" &
first=$!
restarts=3 on_node 2 "${train[@]}" --out "$work/replaced" &
await "$work/replaced/latest.pt"
kill_node 2
restarts=3 on_node 2 "${train[@]}" --out "$work/replaced"
wait $first
same_weights replaced
echo "ok: with one node replaced, the run reaches the same weights"

for node in 1 2; do on_node $node "${train[@]}" --out "$work/cut" train.steps=100000 train.checkpoint_seconds=1 2> "$work/cut$node.log" & done
await "$work/cut/latest.pt"
ip -n ${net}2 link set wire down
SECONDS=0
timeout 120 sh -c 'until grep -q "Another rank has died" "$0"; do sleep 1; done' "$work/cut1.log"
echo "ok: $SECONDS s after the wire was cut, the first node says that the other is lost"
