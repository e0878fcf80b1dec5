# shellcheck shell=bash disable=SC2034 # the files of lib/ share variables
# OpenPBS: the server, the scheduler and the message broker on the head, and a MoM on every node.

pbs_require() {
    [[ -x ${PBS_PREFIX-}/sbin/pbs_server ]] || die "set PBS_PREFIX to the folder that OpenPBS is installed in"
    getent passwd postgres >/dev/null || die "OpenPBS needs Debian's package postgresql"
    PREFIX=$PBS_PREFIX
}

pbs_configure() {
    # Each host has a spool of its own, and so its own settings.
    mkdir "$RAM"/etc-{changes,work}
    mount -t overlay -o "lowerdir=/etc,upperdir=$RAM/etc-changes,workdir=$RAM/etc-work" overlay /etc
    cp "$RAM"/etc/{hosts,nsswitch.conf,passwd,group} /etc
    cp "$RAM/etc/openmpi-mca-params.conf" /etc/openmpi
    ln -sf /var/spool/pbs.conf /etc/pbs.conf
    # Grid Engine's commands of the same names are in /usr/bin.
    echo "PATH=$PREFIX/bin:\$PATH" >/etc/profile.d/pbs.sh
}

# pbs_prepare_host HOST IS_SERVER
pbs_prepare_host() {
    on "$1" bash -es <<EOT
mount -t tmpfs -o mode=755 tmpfs /var/spool
printf '%s\n' PBS_EXEC=$PREFIX PBS_HOME=/var/spool/pbs PBS_SERVER=$HEAD${TESTBED_DOMAIN:+.$TESTBED_DOMAIN} PBS_CORE_LIMIT=0 PBS_SCP=/bin/false \
    PBS_START_SERVER=$2 PBS_START_SCHED=$2 PBS_START_COMM=$2 PBS_START_MOM=$((1 - $2)) >/var/spool/pbs.conf
mkdir -p /var/spool/pbs && cd /var/spool/pbs
mkdir -p aux checkpoint spool undelivered {mom,server,sched,comm}_logs sched_priv \
    mom_priv/{jobs,hooks/tmp} server_priv/{accounting,jobs,users,hooks/tmp}
chmod 1777 spool undelivered
chmod 700 checkpoint
chmod 751 mom_priv mom_priv/jobs
chmod 750 server_priv sched_priv
echo PATH=/bin:/usr/bin >pbs_environment
printf '%s\n' '\$clienthost $HEAD' '\$usecp *:/ /' '\$min_check_poll 2' '\$max_check_poll 5' >mom_priv/config
cp $PREFIX/etc/pbs_dedicated sched_priv/dedicated_time
for file in holidays resource_group sched_config; do cp $PREFIX/etc/pbs_\$file sched_priv/\$file; done
printf postgres | install -m 600 /dev/stdin server_priv/db_user
install -d -o postgres /run/postgresql
EOT
}

pbs_all_free() { [[ $(on "$HEAD" pbsnodes -a | grep -c '^ *state = free') == "${#COMPUTE_NODES[@]}" ]]; }

pbs_start() {
    local host
    pbs_prepare_host "$HEAD" 1
    on "$HEAD" "$PREFIX/libexec/pbs_habitat"
    on "$HEAD" pbs_comm
    # After a crash it starts itself again, by the path that it was called under.
    on "$HEAD" "$PREFIX/sbin/pbs_sched"
    on "$HEAD" pbs_server
    wait_for 'the server' on "$HEAD" qstat -B
    on "$HEAD" qmgr -c 'set server mailer = /bin/true, acl_roots = root'
    for host in "${COMPUTE_NODES[@]}"; do
        pbs_prepare_host "$host" 0
        on "$host" pbs_mom
        on "$HEAD" qmgr -c "create node $host"
    done
    wait_for 'every node to report' pbs_all_free
}

pbs_show() { on "$HEAD" "$(<"$DIR/prefix")/bin/pbsnodes" -aSj; }
