#!/bin/bash
# Remakes the manual's pictures, after ./dev test has built the programs: docs/images/remake.sh [BUILD] [TEST...]
#
# A window test that calls `window.picture("name")` makes name.png. It is kept here if a page shows it.
# With no TEST, every picture must be made.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=${1:-build}
tests=("${@:2}")
made=$(mktemp -d)
trap 'rm -rf "$made"' EXIT

for test in "${tests[@]:-ui}"; do
    SHARDSCOPE_PICTURES=$made "$build/bin/shardscope_tests" "$test" -silent
done

# draw NAME SAMPLE OPTION...: a picture that is exported. Exit code 1 only says that the job has a fault.
draw() {
    ((${#tests[@]} == 0)) || return 0
    "$build/bin/shardscope" export "samples/$2" "${@:3}" --out "$made/$1.png" > /dev/null || (($? == 1))
}
draw interleaved how-stages-interleave --view timeline --width 1100
draw memory how-stages-interleave --view memory
draw slow-rank gpt-on-16384-ranks --view timeline --width 1100

code=0
for name in $(grep -oh 'images/[a-z0-9-]*\.png' README.md docs/*.md docs/*/*.md | sort -u); do
    if [ -e "$made/${name#images/}" ]; then
        cp "$made/${name#images/}" "docs/$name"
    elif ((${#tests[@]} == 0)) || [ ! -e "docs/$name" ]; then
        echo "No test that ran makes docs/$name." >&2
        code=1
    fi
done
exit $code
