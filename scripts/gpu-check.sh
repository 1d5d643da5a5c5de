#!/usr/bin/env bash
# Builds for the GPU present, then tests, sanitizes, trains and benchmarks on it, with no network.
# Usage: [PYTHON=python] scripts/gpu-check.sh [OUT_DIR]
set -euo pipefail

python=${PYTHON:-python}
if [[ $python == */* ]]; then
  python=$(realpath -s "$python")
  PATH=$(dirname "$python"):$PATH # an environment's cmake and ninja lie beside its Python
fi
out=$(realpath -m "${1:-$(dirname "$0")/../build/gpu-check}")
cd "$(dirname "$0")/.."
mkdir -p "$out"
: >"$out/summary.txt"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export HF_HUB_OFFLINE=1 RSVQA_CACHE=$work/cache
unset RSVQA_EMULATION

# A failure does not stop the later steps: time on a GPU is scarce, so one run should tell all.
failed=0
step() {
  local name=$1 verdict=passed start=$SECONDS
  shift
  "$@" >"$out/$name.log" 2>&1 || verdict=FAILED failed=1
  [[ $verdict == passed ]] || tail -n 20 "$out/$name.log" >&2
  printf '%-12s %s in %d s\n' "$name" $verdict $((SECONDS - start)) | tee -a "$out/summary.txt"
}

describe_gpu() {
  "$python" -c 'import torch
if not torch.cuda.is_available():
    raise SystemExit(f"torch {torch.__version__} sees no CUDA device")
print(torch.cuda.get_device_name(), "with torch", torch.__version__)
print(*torch.cuda.get_device_capability(), sep=".")'
}

# torch's allocator would hide an overrun inside one of its own large blocks.
sanitize() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$1" --error-exitcode 1 \
    --kernel-name kns=rsvqa "$python" -m pytest -q python_tests/ops/test_gpu_paths.py::test_each_path
}

train() {
  "$python" -m rsvqa_ext train --out "$work/$1" --device cuda "${@:2}" &&
    cp "$work/$1/metrics.jsonl" "$out/$1.jsonl" &&
    "$python" -m rsvqa_ext evaluate "$work/$1" --device cuda --json
}

step gpu describe_gpu
((!failed)) || exit 1
TORCH_CUDA_ARCH_LIST=$(tail -n 1 "$out/gpu.log")
export TORCH_CUDA_ARCH_LIST
step build env RSVQA_CUDA=1 "$python" -m pip install -v --no-build-isolation --no-index --no-deps -e .
((!failed)) || exit 1

step info "$python" -m rsvqa_ext info --check --json
step ops "$python" -m pytest -q python_tests/ops -k cuda
step memcheck sanitize memcheck
step racecheck sanitize racecheck
step easy2hard train easy2hard
step graph train graph --set cuda_graph=true
step jgrcan train jgrcan --recipe jgrcan --set epochs=3
step benchmarks "$python" -m pytest -q benchmarks -k "cuda and (paper and both or step)" \
  --benchmark-json "$out/benchmarks.json"
echo "Logs and records are in $out"
exit $failed
