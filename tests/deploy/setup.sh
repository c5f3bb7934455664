# shellcheck shell=bash
# Sourced by `check` and `hosts`, whose first argument is the binary to test. The rest go to pytest.

if [ ! -f "${1:-}" ] || [ ! -x "$1" ]; then
    echo "usage: $0 BATCHCTL_BINARY [PYTEST_ARGUMENT...]" >&2
    exit 2
fi
BATCHCTL_BINARY=$(realpath "$1")
export BATCHCTL_BINARY
shift

# shellcheck source=/dev/null
source "$(dirname "${BASH_SOURCE[0]}")/../setup.sh"

# Debian 12's nats-server is too old for a cluster. This unpacks Debian 13's, which runs on both,
# from the machine's own mirror. The installed server and apt's sources stay as they are.
need_clustered_nats() {
    local dir=$BATCHCTL_CACHE/nats-trixie mirror
    export PATH=$dir/usr/sbin:$PATH
    [ -x "$dir/usr/sbin/nats-server" ] && return
    install_package debian-archive-keyring
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    rm -rf "$dir"
    mkdir -p "$dir/apt/lists/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?needs Debian} trixie main" \
        >"$dir/apt/sources.list"
    local apt=(apt-get -qq -o Dir::Etc::SourceList="$dir/apt/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$dir/apt/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$dir/apt")
    "${apt[@]}" update
    (cd "$dir/apt" && "${apt[@]}" download nats-server)
    dpkg-deb --extract "$dir"/apt/*.deb "$dir"
    rm -r "$dir/apt"
}

need_clustered_nats
venv deploy-venv tests/deploy/requirements.txt
