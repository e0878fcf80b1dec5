#!/bin/bash
# Plays the commands of LSF, and the queue of HTCondor 25, by the name that it is called under. It grants whatever
# the file `grant` lists, a host and its cores on each line, and reaches the hosts through ssh.
set -eu
here=$(dirname "$0")
mapfile -t hosts < <(cut -d ' ' -f 1 "$here/grant")

# shellcheck disable=SC2029 # The words are quoted here for the remote shell.
on() { ssh "$1" "cd $here; PATH=$(printf %q "$PATH") $(printf '%q ' env "${@:2}")"; }
in_background() { on "$@" </dev/null >>"$here/out" 2>&1 & }

lsf() {
    cat >"$here/spooled"
    awk '{ for (i = 0; i < $2; i++) print $1 }' "$here/grant" >"$here/nodes"
    in_background "${hosts[0]}" LSB_JOBID=7 "LSB_DJOB_HOSTFILE=$here/nodes" bash -c 'bash spooled; echo ended $?'
    echo 'Job <7> is submitted to default queue <normal>.'
}

# The real condor_submit reads the description, and only its queue is played.
htcondor() {
    cat "${*: -1}" >"$here/description"
    CONDOR_CONFIG=ONLY_ENV "$HTCONDOR/bin/condor_submit" -dry-run "$here/ad" "$here/description" >&2
    local slot command
    command=$(python3 "$here/arguments.py" "$here/ad")
    printf 'ClusterId = 7\nProcId = 0\n' >"$here/job.ad"
    for slot in "${!hosts[@]}"; do
        sed -n "$((slot + 1))s/\(.*\) \(.*\)/Machine = \"\1\"\nCpus = \2/p" "$here/grant" >"$here/slot$slot.ad"
        mkdir "$here/scratch$slot"
        in_background "${hosts[slot]}" "_CONDOR_PROCNO=$slot" "_CONDOR_NPROCS=${#hosts[@]}" "_CONDOR_JOB_AD=$here/job.ad" \
            "_CONDOR_MACHINE_AD=$here/slot$slot.ad" "_CONDOR_SCRATCH_DIR=$here/scratch$slot" \
            "_CONDOR_REMOTE_SPOOL_DIR=$here" bash -c "$command; status=\$?; [ $slot != 0 ] || echo ended \$status"
    done
    echo '7.0 - 7.0'
}

chirp() {
    case $1 in
        put) cat >"${*: -1}" ;;
        stat) stat -c 'size: %s' "$2" 2>/dev/null || echo Error ;;
        fetch) cp "$2" "$3" ;;
        remove) rm "$2" ;;
    esac
}

case ${0##*/} in
    bsub) lsf ;;
    bjobs) echo '{"COMMAND": "bjobs", "RECORDS": []}' ;;
    condor_submit) htcondor "$@" ;;
    condor_chirp) chirp "$@" ;;
    condor_config_val) echo "$here" ;;
    blaunch) on "${@:3}" ;;
esac
