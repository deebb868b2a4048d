#!/usr/bin/env bash
# Two torchrun nodes in two network namespaces, joined by a veth pair: prepare, train and evaluate across them.
# Needs root and iproute2.  Usage: benchmarks/two_nodes.sh PYTHON
set -euo pipefail
python=$1 work=$(mktemp -d) net=domino$$
trap 'ip netns del ${net}a; ip netns del ${net}b; rm -rf "$work"' EXIT
ip netns add ${net}a
ip netns add ${net}b
ip link add wire netns ${net}a type veth peer name wire netns ${net}b
for node in a:1 b:2; do
    ip -n $net${node%:*} addr add 10.77.0.${node#*:}/24 dev wire
    ip -n $net${node%:*} link set wire up
    ip -n $net${node%:*} link set lo up
done

on_node() {
    ip netns exec $net$1 env GLOO_SOCKET_IFNAME=wire DOMINO_PIPE_THREADS=1 "$python" -m torch.distributed.run \
        --nnodes 2 --node-rank "$2" --nproc-per-node 1 --master-addr 10.77.0.1 --master-port 29500 -m domino_pipe "${@:3}"
}
on_both() {
    on_node b 1 "$@" &
    on_node a 0 "$@"
    wait $!
}

on_both prepare "$(dirname "$0")/../domino_pipe/demo_data" "$work/cases" --config demo
on_both train "$work/cases" --out "$work/run" --config demo train.steps=100 data.device=cpu
on_both evaluate "$work/run" "$work/cases" --out "$work/scores" --no-report data.device=cpu
