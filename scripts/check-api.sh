#!/usr/bin/env bash
# Checks that no program written against an earlier commit is broken by the API of the working tree.
#   scripts/check-api.sh COMMIT
# It needs cargo-semver-checks, which takes ten minutes to build.
set -euo pipefail
cd "$(dirname "$0")/.."

# Most result types are defined in the parts, and the tool does not follow a re-export from another crate.
packages=(leakfinder leakfinder-candle)
cargo semver-checks --baseline-rev "$1" --release-type patch "${packages[@]/#/--package=}"
