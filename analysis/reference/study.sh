#!/bin/bash
# The searches of the reference study, with their spends. docs/reference-study.md has the results.
#
#     analysis/reference/study.sh PART
#
# Run it in a folder that holds the images, as cifar10-jpeg, eurosat and flowers. The same command continues a part.
set -euo pipefail

ask() { scaling ask "$@" --tolerance 1; }
families=(--models vit,hybrid,resnet,convnext)
small_budgets=(--budget={1e10,1e11,3e11,1e12}flops)

case "${1:-}" in
  compute)
    ask cifar10-jpeg "${families[@]}" "${small_budgets[@]}" --spend 1e14flops --out cifar10-study ;;
  sceptic | shapes-sceptic)
    scaling run "$(dirname "$0")/$1.yaml" --out "$1-study" ;;
  transfer)
    python "$(dirname "$0")/probe.py" ;;
  adamw)
    ask cifar10-jpeg "${families[@]}" --budget 1e12flops --set optimizer=adamw --spend 5e13flops --out adamw-study ;;
  subsets)
    ask cifar10-jpeg "${families[@]}" "${small_budgets[@]}" --subset={5000,15000} --spend 2e14flops --out cifar10-study ;;
  again)
    scaling run "$(dirname "$0")/again.yaml" --out again-study
    ask cifar10-jpeg "${families[@]}" --budget={1e10,1e11}flops --spend 2e13flops --out again-study ;;
  large)
    ask cifar10-jpeg "${families[@]}" --budget 1e13flops --spend 2.7e14flops --out cifar10-study ;;
  large-subsets)
    ask cifar10-jpeg "${families[@]}" --budget 1e13flops --subset={5000,15000} --spend 5.3e14flops --out cifar10-study ;;
  eurosat | flowers)
    ask "$1" "${families[@]}" --budget={1e11,1e12}flops --spend 5e13flops --out "$1-study" ;;
  shapes)
    ask shapes --models vit,resnet --budget 1e13flops --subset={3k,15k,100k,1M} --spend 4e14flops --out shapes-study ;;
  *)
    echo "Name a part: compute, sceptic, transfer, adamw, subsets, again, large, large-subsets, eurosat, flowers, shapes or shapes-sceptic." >&2
    exit 2 ;;
esac
