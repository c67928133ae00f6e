#!/usr/bin/env bash
# Checks that the API of the working tree breaks no program that was written against an earlier commit.
#   .ci/check-api.sh COMMIT
# It needs cargo-semver-checks. That does not follow a re-export from another crate, so the result
# types are left to tests/released_api.rs.
set -euo pipefail
cd "$(dirname "$0")/.."

# By itself the tool would turn on every feature, and `off` hides the real code.
check=(cargo semver-checks --baseline-rev "$1" --release-type patch --only-explicit-features)
"${check[@]}" --package leakfinder --features cuda,layer
"${check[@]}" --package leakfinder-candle
