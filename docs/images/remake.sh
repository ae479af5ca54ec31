#!/bin/bash
# Remakes the manual's pictures, after ./dev test has built the programs: docs/images/remake.sh [BUILD] [TEST...]
#
# A window test that calls `window.picture("name")` makes name.png. It is kept here if a page shows it.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=${1:-build}
tests=("${@:2}")
made=$(mktemp -d)
trap 'rm -rf "$made"' EXIT

for test in "${tests[@]:-ui}"; do
    SHARDSCOPE_PICTURES=$made "$build/bin/shardscope_tests" "$test" -silent
done

for name in $(grep -oh 'images/[a-z0-9-]*\.png' README.md docs/*.md docs/*/*.md | sort -u); do
    if [ -e "$made/${name#images/}" ]; then
        cp "$made/${name#images/}" "docs/$name"
    elif [ ! -e "docs/$name" ]; then
        echo "No test that ran makes docs/$name." >&2
    fi
done
