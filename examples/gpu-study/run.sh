#!/bin/sh
# Repeats the study on all five workloads: run.sh DATA_DIRECTORY [FILL_TO]
set -eu
data=$(cd "$1" && pwd)
config=$(mktemp)
trap 'rm -f "$config"' EXIT
for workload in default gpushare100 multigpu50 gpuspec33 cpu250; do
    sed "s|_default|_$workload|; s|\"data/|\"$data/|; s|= 1.3|= ${2:-1.3}|" "$(dirname "$0")/berth.toml" >"$config"
    printf '\n%s: ' "$workload"
    berth compare "$config" --seeds 10 --log-level error
done
