# shellcheck shell=bash
# Sourced by the test, benchmark and CI scripts. Installs what is missing, moves to the repository's root and puts the
# pinned Python packages on PATH. Downloads are kept in $LAKEFEED_CACHE, which checkouts share.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export LAKEFEED_CACHE="${LAKEFEED_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lakefeed}"
mkdir -p "$LAKEFEED_CACHE"

has() { command -v "$1" >/dev/null; }

# Stops unless the first number that a command prints is at least the given version.
require() {
    local name=$1 least=$2 found
    found=$("${@:3}" 2>/dev/null | grep -oE '[0-9]+(\.[0-9]+)*' | sed -n 1p) || true
    printf '%s\n' "$least" "$found" | sort --version-sort --check=quiet && return
    echo "The tests need $name $least or later as $3 on PATH. Found: ${found:-none}." >&2
    exit 1
}

# For the servers that cannot run on the default Java. tests/harness/java.py lists them.
jdk17() {
    local home
    for home in ${LAKEFEED_JDK17:+"$LAKEFEED_JDK17"} /usr/lib/jvm/java-17-openjdk*; do
        [[ -x $home/bin/javac ]] && echo "$home" && return
    done
    return 1
}

install_system_packages() {
    local missing=() as_root=()
    { has cc && has c++ && has make; } || missing+=(build-essential)
    jdk17 >/dev/null || missing+=(openjdk-17-jdk-headless)
    has flock || missing+=(util-linux)
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
    has openssl || missing+=(openssl)
    pkg-config --exists openssl 2>/dev/null || missing+=(pkg-config libssl-dev)
    { has kinit && PATH=$PATH:/usr/sbin has kadmin.local; } || missing+=(krb5-kdc krb5-admin-server krb5-user)
    [[ -e /usr/include/sasl/sasl.h ]] || missing+=(libsasl2-dev libsasl2-modules-gssapi-mit)
    ((${#missing[@]})) || return 0

    ((EUID == 0)) || as_root=(sudo --non-interactive)
    if ! { "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}"; }; then
        echo "Install these packages (Debian's names) and try again: ${missing[*]}" >&2
        exit 1
    fi
}

install_python_packages() (
    flock 9
    [[ -e $1/ready ]] && return
    echo "Installing Python packages into $1" >&2
    python3 -m venv --clear "$1" &&
        "$1/bin/pip" install --quiet --no-compile --requirement tests/requirements.txt &&
        touch "$1/ready"
) 9>"$LAKEFEED_CACHE/python.lock"

require Python 3.15 python3 --version
require Java 25 java --version
require JDK 25 javac --version
require Maven 3.10 mvn --version
install_system_packages
LAKEFEED_JDK17=$(jdk17)
venv="$LAKEFEED_CACHE/python-$({ python3 --version && cat tests/requirements.txt; } | sha256sum | cut -c1-12)"
install_python_packages "$venv" || exit
export LAKEFEED_JDK17 PATH="$venv/bin:$PATH" PYTHONPATH="$PWD/tests"
