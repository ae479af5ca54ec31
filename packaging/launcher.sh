#!/bin/sh
# Starts the archive's Shardscope with its own loader and libraries, so that the machine's may be of any age.
set -eu
self=$(readlink -f "$0")
lib=${self%/*/*}/lib
unset LD_PRELOAD QT_PLUGIN_PATH QT_QPA_PLATFORM_PLUGIN_PATH
export SHARDSCOPE_LAUNCHER="$self" GVBINDIR="$lib/graphviz" FONTCONFIG_FILE="$lib/fonts.conf"
exec "$lib/ld.so" --library-path "$lib" "$lib/shardscope" "$@"
