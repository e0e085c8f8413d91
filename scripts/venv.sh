# Sourced by the other scripts: goes to the checkout's root, and makes and enters .venv there.
cd "$(dirname "$0")/.."

fail() {
    echo "Error: $*" >&2
    exit 1
}

# uv installs the test tools in a fraction of pip's time, and shares its downloads between environments.
install_uv() {
    pip install -q uv
    export UV_SYSTEM_CERTS=1
}

is_recent() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

if ! is_recent .venv/bin/python || [ ! -x .venv/bin/pip ]; then
    python=${PYTHON:-python3}
    is_recent "$python" ||
        fail "gpusvm needs Python 3.11 or later, and $python is $("$python" -V 2>/dev/null || echo missing)." \
            "Name another with PYTHON=/path/to/python."
    "$python" -m venv --clear .venv ||
        fail "cannot make .venv. On Debian and Ubuntu: sudo apt-get install python3-venv"
fi
PATH=$PWD/.venv/bin:$PATH
export PIP_DISABLE_PIP_VERSION_CHECK=1
# Many images set this. Every process of the tests would then compile scikit-learn's sources again.
unset PYTHONDONTWRITEBYTECODE
