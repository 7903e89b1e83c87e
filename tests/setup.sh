# shellcheck shell=bash
# Sourced by the test, benchmark and CI scripts. Installs what is missing, moves to the repository's root and puts the
# pinned Python packages on PATH. Downloads are kept in $LAKEFEED_CACHE, which checkouts share.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export LAKEFEED_CACHE="${LAKEFEED_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lakefeed}"
mkdir -p "$LAKEFEED_CACHE"

has() { command -v "$1" >/dev/null; }

install_system_packages() {
    local missing=() as_root=()
    { has cc && has c++ && has make && has perl; } || missing+=(build-essential)
    has javac || missing+=(openjdk-17-jdk-headless)
    has mvn || missing+=(maven)
    has flock || missing+=(util-linux)
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
    has openssl || missing+=(openssl)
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
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "The tests need Python 3.11 or later as python3." >&2
        exit 1
    fi
    echo "Installing Python packages into $1" >&2
    python3 -m venv --clear "$1" &&
        "$1/bin/pip" install --quiet --no-compile --requirement tests/requirements.txt &&
        touch "$1/ready"
) 9>"$LAKEFEED_CACHE/python.lock"

install_system_packages
venv="$LAKEFEED_CACHE/python-$({ python3 --version && cat tests/requirements.txt; } | sha256sum | cut -c1-12)"
install_python_packages "$venv" || exit
export PATH="$venv/bin:$PATH" PYTHONPATH="$PWD/tests"
