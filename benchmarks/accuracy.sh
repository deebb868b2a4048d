#!/usr/bin/env bash
# The figures of docs/trust.md, each from one core. It takes about an hour and a half.
# Run from the checkout. Usage: benchmarks/accuracy.sh CARS EDITS AHMED WINGS AIRFOILS OUT PYTHON [PEER_PYTHON]
# CARS holds runs 1 to 96, and any further ones for the learning curve. PEER_PYTHON needs this package too.
set -euo pipefail
cars=$1 edits=$2 ahmed=$3 wings=$4 airfoils=$5 out=$6 python=$7 peer=${8:-}
export OMP_NUM_THREADS=1

mkdir -p "$out"
echo "raw: {}" > "$out/bare.yaml"  # a store holds its own `raw` and `forces`

scored() {  # PYTHON STORE NAME CONFIG [OVERRIDE...]
    time "$1" -m domino_pipe train "$out/$2" --out "$out/$3" --config "$4" data.device=cpu "${@:5}"
    "$1" -m domino_pipe evaluate "$out/$3" "$out/$2" --out "$out/$3/scores"
}

"$python" -m domino_pipe prepare "$cars" "$out/cars" --config cars_rans
scored "$python" cars cars_80 cars_rans
"$python" -m domino_pipe evaluate "$out/cars_80" "$out/cars" --out "$out/cars_80/bare" --from-geometry
"$python" -m benchmarks.model_checks "$out/cars_80" "$cars" "$edits"
"$python" -m benchmarks.design_checks "$out/cars_80" "$cars" "$edits"
val="split.val=run_{81..96}"
scored "$python" cars cars_20 cars_rans "$val" "split.train=run_{1..20}" train.steps=340
scored "$python" cars cars_40 cars_rans "$val" "split.train=run_{1..40}" train.steps=680
scored "$python" cars cars_all cars_rans "$val"
scored "$python" cars cars_defaults "$out/bare.yaml" "$val" "split.train=run_{1..80}" train.minutes=8
scored "$python" cars cars_small cars_rans train.steps=2500 model.members=5 model.options.width=64 model.options.tokens=16

"$python" -m domino_pipe prepare "$ahmed" "$out/ahmed" --config ahmed_rans
scored "$python" ahmed ahmed_40 ahmed_rans
"$python" -m benchmarks.folds "$out/ahmed_40" "$out/ahmed"
scored "$python" ahmed ahmed_defaults "$out/bare.yaml" "split.val=run_{41..48}" train.minutes=2.9

"$python" -m domino_pipe inspect "$wings" --write-config "$out/wings.yaml" "forces.moment_center=[0.25,0,0]"
"$python" -m domino_pipe prepare "$wings" "$out/wings" --config "$out/wings.yaml"
scored "$python" wings wings_48 "$out/wings.yaml" "split.val=run_{49..56}" train.minutes=9
"$python" -m domino_pipe evaluate "$out/wings_48" "$out/wings" --out "$out/wings_48/bare" --from-geometry
for circulation in true false; do
    fold=("split.train=run_{1..40}" "split.val=run_{41..48}" train.steps=1200)
    scored "$python" wings "wings_$circulation" "$out/wings.yaml" "${fold[@]}" data.circulation=$circulation
done

"$python" -m domino_pipe inspect "$airfoils" --write-config "$out/airfoils.yaml"
"$python" -m domino_pipe prepare "$airfoils" "$out/airfoils" --config "$out/airfoils.yaml"
scored "$python" airfoils airfoils_130 "$out/airfoils.yaml" "split.val=run_{131..150}" train.minutes=9
"$python" -m benchmarks.panel_method "$out/airfoils_130" "$out/airfoils"

if [ -n "$peer" ]; then
    scored "$peer" cars transolver benchmarks/peer_transolver.yaml
    scored "$peer" cars geotransolver benchmarks/peer_geotransolver.yaml
    scored "$peer" ahmed domino benchmarks/peer_domino.yaml
fi
