# shellcheck shell=bash
# What the scripts in this folder share. They work from the top of the tree, and build in build/.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
top=$PWD
jobs=${JOBS:-$(nproc)}

# shellcheck disable=SC2034 # for the scripts
build_packages=(autoconf automake libtool make gcc g++ libc6-dev pkgconf iproute2 nftables
    libnuma-dev libibverbs-dev librdmacm-dev libjemalloc-dev libgtest-dev)

# use_card IP: sets the tests up for the RDMA device that has this address, and says which to run.
# shellcheck disable=SC2034 # for the scripts
use_card() {
    export WEFT_TEST_NETNS=0 WEFT_TEST_RDMA_IP=$1
    export UCX_UD_TIMEOUT=10s UCX_KEEPALIVE_INTERVAL=2s # tests wait 30 s to hear of a death
    export GLIBC_TUNABLES=glibc.malloc.tcache_count=0 # tests would count its contents as in use
    uct_tls=ud_verbs,rc_verbs uct_tests='ib_device.*:*_verbs_*:*/rdmacm'
    ucp_tls='ud_v;rc_v,ud_v' ucp_tests='*/*_v' # the others choose transports of their own

    # Verbs do not keep these promises; see docs/verbs.md on memory, and on loss and failure.
    ucp_tests+='-scale.a_worker_and_an_idle*:guest.a_forked_child_does_not_hide*'
}

# need PACKAGE...: on Debian and its relatives, installs those that are missing.
need() {
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq
        -o DPkg::Lock::Timeout=300)
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian; make sure that you have what it calls: $*" >&2
        return 0
    fi
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | sort -u) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    echo "Installing ${missing[*]}"
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null &&
        return 0
    echo "That failed. Have an administrator run: apt-get install ${missing[*]}" >&2
    return 1
}

# configure NAME [OPTION...]: prepares build/NAME, with build/NAME/prefix as its prefix.
# Given no options, it keeps those of an earlier run.
configure() {
    local folder=$top/build/$1
    shift
    [[ -e configure ]] || ./autogen.sh || return
    [[ -e $folder/Makefile && ($# == 0 || $(cat "$folder/options") == "$*") ]] && return 0

    rm -rf "$folder" && mkdir -p "$folder" && echo "$*" >"$folder/options" &&
        (cd "$folder" && ../../configure --quiet --prefix="$folder/prefix" "$@")
}

# build NAME [TARGET...]
build() {
    make --no-print-directory -s -j"$jobs" -C "build/$1" "${@:2}" LIBTOOLFLAGS=--silent
}

# The build under AddressSanitizer. It also covers the code that the fast one leaves out.
configure_address() {
    configure address --enable-werror --enable-sanitizer=address --enable-debug --enable-stats \
        --enable-profiling CFLAGS='-O1 -g1'
}
