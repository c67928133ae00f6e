#!/usr/bin/env bash
# Runs each example, faulty and fixed, under three allocators, and prints how much of its resident
# memory the report leaves unexplained. It fails if any has more than both 2% and 8 MiB.
set -euo pipefail
cd "$(dirname "$0")/.."
. .ci/common.sh
libraries=/usr/lib/$(uname -m)-linux-gnu
install_missing jq:jq
[ -e "$libraries/libjemalloc.so.2" ] || install_packages libjemalloc2
[ -e "$libraries/libmimalloc.so.2" ] || install_packages libmimalloc2.0
examples=${BENCH_EXAMPLES:-target/release/examples}
[ -n "${BENCH_EXAMPLES:-}" ] || cargo build --release --examples

missed=0
for allocator in "" "$libraries/libjemalloc.so.2" "$libraries/libmimalloc.so.2"; do
  echo "$(basename "${allocator:-glibc}"): MiB charged, and unexplained"
  for name in $(basename --multiple --suffix=.rs examples/*.rs) server; do
    for fixed in "" --fixed; do
      report=$(LD_PRELOAD=$allocator "$examples/$name" --json $fixed 2>/dev/null)
      jq --raw-output --exit-status --arg run "$name $fixed" '
        .verdict as $verdict | .balances[0] | (.unexplained | fabs) as $gap
        | "  \($run): \($verdict), \(.charged / 1048576 | round), \(.unexplained / 104857.6 | round / 10)",
          if $gap > 8388608 and $gap > 0.02 * .charged then false else empty end' <<<"$report" || missed=1
    done
  done
done
exit $missed
