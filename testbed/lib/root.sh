# shellcheck shell=bash disable=SC2034 # the files of lib/ share variables
# A Debian 13 root, for the clusters whose daemons Debian 12 lacks.

readonly ROOT=${TESTBED_ROOT:-/var/cache/jobtile-testbed/debian-13}
readonly ROOT_PACKAGES=(
    gcc g++ gfortran libc6-dev iproute2 util-linux hostname hwloc-nox procps python3 netbase
    slurmctld slurmd slurm-client slurmdbd munge mariadb-server condor
    openmpi-bin libopenmpi-dev mpich libmpich-dev openssh-client strace curl
)

# The list is written last, so a root that was interrupted or has fewer packages is made again.
root_is_installed() {
    [[ -e $ROOT/packages && $(<"$ROOT/packages") == "${ROOT_PACKAGES[*]}" ]]
}

install_root() {
    # The marker keeps a mistaken TESTBED_ROOT from costing anyone a folder.
    [[ ! -e $ROOT || -e $ROOT/packages ]] || die "$ROOT exists and is not the testbed's"
    rm -rf --one-file-system "$ROOT"
    umask 022
    mkdir -p "$ROOT"
    touch "$ROOT/packages"
    mmdebstrap --variant=apt --include="${ROOT_PACKAGES[*]}" --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/doc/*' trixie "$ROOT/files"
    echo "${ROOT_PACKAGES[*]}" >"$ROOT/packages"
}

# Shows Debian 13's programs and settings in place of the machine's, inside the cluster only.
# Every other folder stays shared, so a job finds its files where the caller left them.
enter_root() {
    # slurmdbd dies on its first query with Debian 13's libmariadb, so it is given Debian 12's.
    install -D -t "$RAM/libraries" /usr/lib/*/libmariadb.so.3
    mount --rbind /usr/local "$ROOT/files/usr/local"
    mount --bind "$ROOT/files/etc" /etc
    mount --rbind "$ROOT/files/usr" /usr
}
