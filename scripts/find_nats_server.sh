#!/bin/sh
# Prints the path of a nats-server that is recent enough: the one on PATH, else Debian 13's, unpacked into .tools/.
# With a Debian suite as its argument (trixie, sid), it prints the path of that suite's build.
set -eu

oldest=2.10.23
suite=${1:-trixie}
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
unpacked=$tools/nats-server-$suite

recent() {
    version=$("$1" --version 2>/dev/null | sed -n 's/^nats-server: v//p')
    [ -n "$version" ] && [ "$(printf '%s\n' "$oldest" "$version" | sort -V | head -n 1)" = "$oldest" ]
}

# Uses a private source list, lists folder and cache, so it needs no root and leaves the machine's apt alone.
unpack() (
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | head -n 1)
    [ -n "$mirror" ] && mkdir -p "$tools" && work=$(mktemp -d "$tools/apt.XXXXXX") || exit 1
    trap 'rm -rf "$work"' EXIT
    cd "$work" && mkdir -p lists/partial cache/archives/partial || exit 1
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >sources.list
    set -- -qq -o Dir::Etc::sourcelist="$work/sources.list" -o Dir::Etc::sourceparts=- \
        -o Dir::State::lists="$work/lists" -o Dir::Cache="$work/cache" -o Acquire::Languages=none \
        -o APT::Sandbox::User="$(id -un)"
    apt-get "$@" update && apt-get "$@" download nats-server && dpkg-deb -x nats-server_*.deb files &&
        mv "$(find files -type f -path '*bin/nats-server')" "$unpacked"
)

if [ $# -eq 0 ] && on_path=$(command -v nats-server) && recent "$on_path"; then
    echo "$on_path"
elif recent "$unpacked" || { command -v apt-get >/dev/null && unpack >&2 && recent "$unpacked"; }; then
    echo "$unpacked"
else
    echo "No nats-server $oldest or later was found. Install one (brew install nats-server, or see the NATS" >&2
    echo "documentation), then put it on PATH or name it in COAGENT_NATS_SERVER." >&2
    exit 1
fi
