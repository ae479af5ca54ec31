#!/usr/bin/env bash
# prove.sh BUILD PROOF...: runs what package.sh made, away from the checkout. docs/install.md lists the proofs.
#
# Each root is a fresh copy of a minimal Debian 12, which is kept in BUILD/proof. DEBIAN_MIRROR names another mirror.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
checkout=$(dirname "$here")
mkdir -p "$1/proof"
build=$(realpath "$1")
shift
packages=$build/packages
proof=$build/proof
root=$proof/root
work=$(mktemp -d)
as_root=()
((EUID == 0)) || as_root=(sudo)
display_server=

clean_up() {
    [[ -z $display_server ]] || kill "$display_server"
    "${as_root[@]}" rm -rf --one-file-system "$root" "$work"
}
trap clean_up EXIT

# inside USER SCRIPT: with a clean environment, and with mounts and processes that end when it does.
inside() {
    "${as_root[@]}" unshare --mount --pid --fork --kill-child \
        sh -c 'mount --bind "$0" "$0" && mount -t proc proc "$0/proc" && exec chroot "$0" "$@"' "$root" \
        /usr/bin/env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive \
        runuser -u "$1" -- bash -ec "cd; $2"
}

bring() {
    "${as_root[@]}" cp -r "$@" "$root/srv"
}

apt_install() {
    inside root "apt-get update -qq
        apt-get install -y -qq --no-install-recommends -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io $* \
            > apt.log 2>&1 || { cat apt.log; exit 1; }"
}

fresh_root() {
    "${as_root[@]}" rm -rf --one-file-system "$root"
    if [[ -f $proof/debian-12.tar ]]; then
        mkdir "$root"
        "${as_root[@]}" tar -C "$root" -xf "$proof/debian-12.tar"
    else
        "${as_root[@]}" debootstrap --variant=minbase bookworm "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} > /dev/null
        "${as_root[@]}" tar -C "$root" --exclude='*.deb' -c . > "$work/base.tar"
        mv "$work/base.tar" "$proof/debian-12.tar"
    fi
    "${as_root[@]}" cp /etc/hosts /etc/resolv.conf "$root/etc"
    inside root 'useradd --create-home user'
    bring "$here/main-job.sh"
}

# open_window COMMAND: on a display of its own, the window must load Qt's SVG plugin and take the sample's name.
open_window() {
    if [[ -z $display_server ]]; then
        mkfifo "$work/display"
        Xvfb -displayfd 3 -screen 0 1366x768x24 -nolisten tcp 3> "$work/display" 2> /dev/null &
        display_server=$!
        display=:$(head -1 "$work/display")
    fi
    inside user "DISPLAY=$display QT_LOGGING_RULES=qt.core.library.debug=true $1 2> window.log &
        until [ -e /srv/seen ]; do sleep 0.2; done" &
    local window=$! code=0
    DISPLAY=$display timeout 120 xdotool search --sync --onlyvisible --name 'GPT.*Shardscope' > /dev/null || code=$?
    "${as_root[@]}" touch "$root/srv/seen"
    wait $window
    if ((code != 0)) || ! inside user 'grep -q "libqsvgicon.*loaded library" window.log'; then
        echo "FAILED: the window did not open with its icons" >&2
        inside user 'cat window.log' >&2
        exit 1
    fi
    echo "ok: the window opens"
}

prove_deb() {
    fresh_root
    bring "$packages"/*.deb
    apt_install '/srv/*.deb'
    inside user '/srv/main-job.sh shardscope /usr/share/shardscope/samples'
    open_window 'shardscope /usr/share/shardscope/samples/gpt-on-8-ranks'
    desktop-file-validate "$root/usr/share/applications/shardscope.desktop"
    inside root 'test -s /usr/share/man/man1/shardscope.1.gz; bash -n /usr/share/bash-completion/completions/shardscope
        dpkg --purge shardscope > /dev/null; test ! -e /usr/share/shardscope'
}

prove_archive() {
    fresh_root
    bring "$packages"/*.tar.gz
    inside user 'if ldconfig -p | grep -E "Qt|fontconfig|libgvc"; then exit 1; fi
        tar xf /srv/*.tar.gz; mv shardscope-* "moved here"; ln -s "moved here/bin/shardscope" linked
        /srv/main-job.sh ./linked "moved here/share/shardscope/samples"'
    # Any machine that can show a window has the keyboard's tables.
    apt_install xkb-data
    open_window './linked "moved here/share/shardscope/samples/gpt-on-8-ranks"'
}

prove_python() {
    local source paddle pins=$checkout/tests/paddle/requirements-2.6.2.txt
    paddle=$(echo "$checkout"/.venv-paddle-2.6.2/lib/python*/site-packages)
    tar -C "$work" -xf "$packages"/*.tar.gz
    cp "$checkout/tests/paddle/scripts/static_tagger.py" "$work/train.py"
    for source in "$packages"/*.whl "git+file://$checkout#subdirectory=resources/python"; do
        (
            cd "$work"
            unset PYTHONPATH
            rm -rf venv job
            python3 -m venv --without-pip venv
            "$checkout/.venv/bin/python" -m pip --python venv/bin/python install --quiet --no-compile -c "$pins" "$source"
            venv/bin/python -m shardscope capture --help > /dev/null
            # Paddle is large, so it is lent, and only after the package has shown that it brings all else.
            echo "$paddle" > "$(echo venv/lib/python*/site-packages)/paddle.pth"
            venv/bin/python -m shardscope capture --ranks 4 --out job train.py > /dev/null
            shardscope-*/bin/shardscope run job/scenario.yaml | grep 'gives the same values'
        )
        echo "ok: captured and ran a job with $source"
    done
}

# The README's two commands, as a user with sudo, in a clone of what is committed.
prove_readme() {
    fresh_root
    apt_install git sudo ca-certificates
    git clone --quiet --bare --no-local "$checkout" "$work/shardscope.git"
    bring "$work/shardscope.git"
    inside root 'chown -R user /srv/shardscope.git; echo "user ALL=(ALL) NOPASSWD: ALL" > /etc/sudoers.d/user'
    # pip needs the same index and certificates as on this machine.
    local settings=${PIP_INDEX_URL:+PIP_INDEX_URL=${PIP_INDEX_URL@Q}}
    if [[ -n ${PIP_CERT:-} ]]; then
        "${as_root[@]}" install -m 644 "$PIP_CERT" "$root/srv/pip.pem"
        settings+=" PIP_CERT=/srv/pip.pem"
    fi
    inside user "git clone --quiet file:///srv/shardscope.git; cd shardscope
        env $settings ./dev run
        test -s build/gpt-on-8-ranks.png
        env $settings ./dev test"
}

for name in "$@"; do
    echo "== $name"
    "prove_$name"
done
echo "Proved: $*"
