#!/usr/bin/env bash
# package.sh BUILD: makes the .deb, the relocatable archive and the Python wheel in BUILD/packages.
set -euo pipefail
umask 022
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
build=$(realpath "$1")
out=$build/packages
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

make_deb() {
    cpack --config "$build/CPackConfig.cmake" -B "$work/deb" >&2
    mv "$work"/deb/*.deb "$out"
}

# keep_licences FOLDER FILE...: the copyright file of each Debian package that these come from.
keep_licences() {
    local folder=$1 file package patterns=()
    shift
    mkdir -p "$folder"
    # dpkg lists a file under either /lib or /usr/lib.
    for file in $(realpath "$@"); do patterns+=("*${file#/usr}"); done
    for package in $(dpkg-query --search "${patterns[@]}" | cut -d: -f1 | sort -u); do
        cp "/usr/share/doc/$package/copyright" "$folder/$package"
    done
    cp -r /usr/share/common-licenses "$folder"
}

# An installation, with every library down to libc in lib/, and a launcher in the executable's place.
make_archive() {
    local name top lib qt graphviz plugin libraries loader
    name=shardscope-$("$build/bin/shardscope" --version | cut -d' ' -f2)-linux-$(uname -m)
    top=$work/$name
    lib=$top/lib
    cmake --install "$build" --prefix "$top" --strip > /dev/null
    mkdir -p "$lib/graphviz"
    mv "$top/bin/shardscope" "$lib"
    install "$here/launcher.sh" "$top/bin/shardscope"
    cp "$here/fonts.conf" "$lib"

    qt=$(qmake6 -query QT_INSTALL_PLUGINS)
    for plugin in platforms/libq{offscreen,xcb} iconengines/libqsvgicon imageformats/libqsvg \
        platforminputcontexts/libcomposeplatforminputcontextplugin; do
        install -D -m 644 "$qt/$plugin.so" "$lib/plugins/$plugin.so"
    done
    printf '[Paths]\nPrefix=.\nPlugins=plugins\n' > "$lib/qt.conf"

    graphviz=$(pkg-config --variable=libdir libgvc)/graphviz
    cp "$graphviz"/libgvplugin_dot_layout.so.? "$lib/graphviz"
    sed -n '/^libgvplugin_dot_layout/,/^}/p' "$graphviz"/config?* > "$lib/graphviz/$(basename "$graphviz"/config?*)"

    mapfile -t libraries < <(ldd "$lib/shardscope" "$lib"/plugins/*/*.so "$lib"/graphviz/*.so.? |
        awk '$2 == "=>" { print $3 }' | sort -u)
    loader=$(readelf --program-headers "$lib/shardscope" | sed -n 's/.*interpreter: \(.*\)]/\1/p')
    cp "${libraries[@]}" "$lib"
    cp "$loader" "$lib/ld.so"
    keep_licences "$top/share/doc/libraries" "${libraries[@]}"
    tar -C "$work" --owner=0 --group=0 --sort=name -czf "$out/$name.tar.gz" "$name"
}

make_wheel() {
    # From a copy, since setuptools builds in the source's folder and would keep files that are since deleted.
    mkdir "$work/python"
    cp -r "$here"/../resources/python/{pyproject.toml,shardscope} "$work/python"
    "$here/../.venv/bin/python" -m pip wheel --quiet --disable-pip-version-check --no-deps -w "$out" "$work/python"
}

rm -rf "$out"
mkdir "$out"
make_deb
make_archive
make_wheel
du -h "$out"/*
