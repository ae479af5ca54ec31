#!/bin/sh
# main-job.sh EXECUTABLE SAMPLES: what an installation must do with no display. Anything on standard error is a fault.
set -eu
shardscope=$1
samples=$2

# expect CODE PATTERN ARGUMENT...
expect() {
    wanted=$1
    pattern=$2
    shift 2
    code=0
    "$shardscope" "$@" > out.txt 2> err.txt || code=$?
    if [ $code != "$wanted" ] || [ -s err.txt ] || ! grep -qi "$pattern" out.txt; then
        echo "FAILED: shardscope $*: wanted '$pattern' and exit code $wanted, and got $code" >&2
        cat out.txt err.txt >&2
        exit 1
    fi
    echo "ok: shardscope $*"
}

expect 0 'gives the same values' run "$samples/gpt-on-8-ranks"
expect 1 'error \[hang\]' run "$samples/both-send-first"
expect 0 'Wrote the graph' export "$samples/gpt-on-8-ranks" --view graph --out graph.png
expect 0 'Wrote the timeline' export "$samples/gpt-on-8-ranks" --view timeline --out timeline.pdf
# A PDF embeds the font that was really used.
grep -aq 'FontName /.*Inter' timeline.pdf || { echo "FAILED: the picture is not set in Inter" >&2; exit 1; }
