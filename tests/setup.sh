# Sourced by the scripts that set a machine up. Leaves the shell in the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Builds and downloads outlive the checkout, so that a second clone starts warm.
export BATCHCTL_CACHE=${BATCHCTL_CACHE:-$HOME/.cache/batchctl}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$BATCHCTL_CACHE/target}
export PATH=$PATH:/usr/sbin:$HOME/.cargo/bin
mkdir -p "$BATCHCTL_CACHE"

install_package() {
    if ! command -v apt-get >/dev/null; then
        echo "Please install $1, then run this again." >&2
        exit 1
    fi
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1"
}

# need PROGRAM DEBIAN_PACKAGE
need() {
    command -v "$1" >/dev/null || install_package "$2"
}

# Unpacks it, since installing Debian's `prometheus` would start a server.
need_promtool() {
    local dir=$BATCHCTL_CACHE/promtool
    export PATH=$PATH:$dir/usr/bin
    command -v promtool >/dev/null && return
    install_package dpkg
    mkdir -p "$dir"
    (cd "$dir" && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; })
    dpkg-deb --extract "$dir"/*.deb "$dir"
}

# Microsoft's emulator of Azure Storage.
need_azurite() {
    local version=3.35.0
    local dir=$BATCHCTL_CACHE/azurite-$version
    export PATH=$dir/node_modules/.bin:$PATH
    need npm npm
    [ -e "$dir/installed" ] && return
    npm install --prefix "$dir" --ignore-scripts --no-audit --no-fund --loglevel=error "azurite@$version"
    touch "$dir/installed"
}

# An S3 server with an Iceberg REST catalog, from conda-forge.
need_seaweedfs() {
    local version=4.18
    local dir=$BATCHCTL_CACHE/seaweedfs-$version
    export PATH=$PATH:$dir/bin
    command -v weed >/dev/null && return
    if ! command -v micromamba >/dev/null; then
        echo "Please install micromamba, or SeaweedFS $version, then run this again." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$dir" --channel conda-forge "seaweedfs=$version"
}

# Delta's Python API, for the environment on the PATH. Its own pin would replace our PySpark.
need_delta_api() {
    pip install --quiet --disable-pip-version-check --no-deps delta-spark==4.4.1
}

# venv NAME REQUIREMENTS_FILE: puts a Python environment with those packages on the PATH.
venv() {
    local dir=$BATCHCTL_CACHE/$1
    if ! cmp -s "$2" "$dir/requirements.txt"; then
        python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv
        python3 -m venv --clear "$dir"
        "$dir/bin/pip" install --quiet --disable-pip-version-check -r "$2"
        cp "$2" "$dir/requirements.txt"
    fi
    export PATH=$dir/bin:$PATH
}

need cc build-essential
need protoc protobuf-compiler
# The definitions that Spark's messages import.
[ ! -e /etc/debian_version ] || [ -e /usr/include/google/protobuf/any.proto ] || install_package libprotobuf-dev
if ! command -v cargo >/dev/null; then
    echo "Please install Rust 1.95 or later (https://rustup.rs), then run this again." >&2
    exit 1
fi
