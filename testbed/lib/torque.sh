# shellcheck shell=bash disable=SC2034 # the files of lib/ share variables
# Torque: pbs_server and pbs_sched on the head, a MOM on every node, and trqauthd everywhere.

torque_require() {
    [[ -x ${TORQUE_PREFIX-}/sbin/pbs_server ]] || die "set TORQUE_PREFIX to the folder that Torque is installed in"
    PREFIX=$TORQUE_PREFIX
}

# By default trqauthd has its socket in /tmp, which all hosts share. So there it is a link to each host's own.
torque_configure() {
    [[ -L /tmp/trqauthd-unix ]] || ln -s /run/trqauthd/trqauthd-unix /tmp/trqauthd-unix
}

torque_prepare_host() {
    on "$1" bash -es <<EOT
mount -t tmpfs -o mode=755 tmpfs /var/spool
mkdir /var/spool/torque && cd /var/spool/torque
mkdir -p aux checkpoint spool undelivered job_logs {mom,server,sched}_logs sched_priv mom_priv/jobs \
    server_priv/{accounting,acl_{groups,hosts,svr,users},arrays,credentials,disallowed_types,hostlist,jobs,queues}
chmod 1777 spool undelivered checkpoint
chmod 751 mom_priv mom_priv/jobs
chmod 750 server_priv sched_priv
echo $HEAD >server_name
echo PATH=/bin:/usr/bin:$PREFIX/bin >pbs_environment
printf '%s\n' '\$pbsserver $HEAD' '\$usecp *:/ /' '\$check_poll_time 5' '\$status_update_time 10' >mom_priv/config
printf '%s\n' 'strict_fifo: false ALL' 'by_queue: true ALL' 'help_starving_jobs false ALL' >sched_priv/sched_config
touch sched_priv/{dedicated_time,holidays,resource_group} server_priv/nodes
mkdir /run/trqauthd
unshare --mount sh -c 'mount --bind /run/trqauthd /tmp && trqauthd'
EOT
}

torque_start() {
    local host sockets cores threads cpus memory_mib
    torque_prepare_host "$HEAD"
    on "$HEAD" pbs_server -t create -f
    wait_for 'the server' on "$HEAD" qstat -B
    on "$HEAD" qmgr <<EOT
set server scheduling = true
set server keep_completed = 300
set server mom_job_sync = true
set server acl_roots = root@*
set server scheduler_iteration = 5
create queue batch queue_type = execution, started = true, enabled = true
set queue batch resources_default.walltime = 1:00:00, resources_default.nodes = 1
set server default_queue = batch
EOT
    for host in "${COMPUTE_NODES[@]}"; do
        load_shape "$host"
        on "$HEAD" qmgr -c "create node $host np=$cpus"
    done
    for host in "${COMPUTE_NODES[@]}"; do
        torque_prepare_host "$host"
        on "$host" pbs_mom
    done
    on "$HEAD" pbs_sched
    wait_for 'every node to report' pbs_all_free
}

torque_show() { on "$HEAD" "$(<"$DIR/prefix")/bin/pbsnodes" -l all; }
