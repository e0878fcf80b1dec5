# shellcheck shell=bash disable=SC2034 # the files of lib/ share variables
# HTCondor: the collector, the negotiator and the queue on the head, a startd on every node.

htcondor_configure() {
    local host
    mount -t tmpfs -o mode=755 tmpfs /etc/condor
    for host in "${HOSTS[@]}"; do
        install -d -o condor -g condor "/var/spool/condor/$host"/{spool,execute} "$LOGS/$host"
    done
    cat >/etc/condor/condor_config <<EOT
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = /var/spool/condor/\$(HOSTNAME)
LOG = $LOGS/\$(HOSTNAME)
RUN = \$(LOG)
LOCK = /run/condor
CONDOR_HOST = $HEAD
NETWORK_INTERFACE = $SUBNET.*
ENABLE_IPV6 = false
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
UID_DOMAIN = testbed
TRUST_UID_DOMAIN = true
FILESYSTEM_DOMAIN = testbed
MAIL = /bin/true

# The pool trusts everyone, which is safe only on the testbed's closed bridge.
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, CLAIMTOBE
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *

# The hosts have no cgroups, and jobs must see the shared /tmp.
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
SINGULARITY =
RUNBENCHMARKS = false
BENCHMARKS_JOBLIST =

# With negotiation cycles closer than this, the dedicated scheduler loses its claims.
NEGOTIATOR_INTERVAL = 10
NEGOTIATOR_CYCLE_DELAY = 6
NEGOTIATOR_MIN_INTERVAL = 6
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 10
UNUSED_CLAIM_TIMEOUT = 10

# The schedd of 23.9 crashes if it starts a parallel job while its list of idle ones has another that has started
# meanwhile (HTCONDOR-3049). It starts the next 2 s after a job's end, so the list must be made anew more often than that.
SCHEDD_INTERVAL = 1
SCHEDD_INTERVAL_TIMESLICE = 0.5

DedicatedScheduler = "DedicatedScheduler@$HEAD"
STARTD_ATTRS = \$(STARTD_ATTRS) DedicatedScheduler
RANK = Scheduler =?= \$(DedicatedScheduler)
EOT
}

htcondor_all_reporting() {
    [[ $(on "$HEAD" condor_status -af Machine | wc -l) == "${#COMPUTE_NODES[@]}" ]] &&
        [[ $(on "$HEAD" condor_status -schedd -af Machine) ]]
}

htcondor_start() {
    local host sockets cores threads cpus memory_mib
    for host in "${HOSTS[@]}"; do on "$host" install -d -o condor -g condor /run/condor; done
    on "$HEAD" env _CONDOR_DAEMON_LIST=MASTER,COLLECTOR,NEGOTIATOR,SCHEDD condor_master
    wait_for 'the collector' on "$HEAD" condor_status
    for host in "${COMPUTE_NODES[@]}"; do
        load_shape "$host"
        on "$host" env _CONDOR_DAEMON_LIST=MASTER,STARTD "_CONDOR_MEMORY=$memory_mib" condor_master
    done
    wait_for 'every node to report' htcondor_all_reporting
}

htcondor_show() { on "$HEAD" timeout 20 condor_status; }
