# shellcheck shell=bash disable=SC2034 # the files of lib/ share variables
# Flux: a broker on every host, with the scheduler sched-simple. The head is rank 0, and takes no jobs.
# Running other users' jobs would take flux-security, so the instance belongs to the ordinary user.

readonly FLUX_RUN=/run/flux

flux_require() {
    [[ -x ${FLUX_PREFIX-}/bin/flux ]] || die "set FLUX_PREFIX to the folder that flux-core is installed in"
    PREFIX=$FLUX_PREFIX
}

# flux_on HOST CMD...
flux_on() {
    # hwloc would otherwise ask the real processor for its shape.
    on "$1" setpriv --reuid "$PLAIN_UID" --regid "$PLAIN_UID" --clear-groups \
        env HOME="$DIR/home" USER="$PLAIN_USER" HWLOC_COMPONENTS=-x86 "${@:2}"
}

flux_ask() { flux_on "$HEAD" env FLUX_URI="local://$FLUX_RUN/local" "$PREFIX/bin/flux" "$@"; }

flux_configure() {
    install -d -o "$PLAIN_UID" "$DIR/config"
    cat >"$DIR/config/testbed.toml" <<EOT
[bootstrap]
curve_cert = "$DIR/config/curve.cert"
default_port = 8050
default_bind = "tcp://eth0:%p"
default_connect = "tcp://%h:%p"
hosts = [$(printf '{ host = "%s" }, ' "${HOSTS[@]}")]

[resource]
exclude = "0"
EOT
    # Only resources that are stated can have properties, by which queues choose their nodes.
    local host
    for host in "${HOSTS[@]}"; do
        load_shape "$host"
        # shellcheck disable=SC2154 # load_shape sets cpus
        printf '[[resource.config]]\nhosts = "%s"\ncores = "0-%d"\n' "$host" $((cpus - 1))
    done >>"$DIR/config/testbed.toml"
    printf '[[resource.config]]\nhosts = "n16a,n16b"\nproperties = ["wide"]\n' >>"$DIR/config/testbed.toml"
}

flux_all_free() { [[ $(flux_ask resource list -s free -no '{nnodes}') == "${#COMPUTE_NODES[@]}" ]]; }

flux_start() {
    local host
    flux_on "$HEAD" flux keygen "$DIR/config/curve.cert"
    for host in "${HOSTS[@]}"; do
        on "$host" install -d -o "$PLAIN_UID" "$FLUX_RUN"
        flux_on "$host" flux broker --config-path="$DIR/config" -Sbroker.rc2_none \
            -Srundir="$FLUX_RUN" -Slocal-uri="local://$FLUX_RUN/local" >"$LOGS/$host.log" 2>&1 &
    done
    wait_for 'every node to report' flux_all_free
}

flux_show() {
    PREFIX=$(<"$DIR/prefix")
    flux_ask resource list
}
