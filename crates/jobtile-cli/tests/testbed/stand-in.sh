#!/bin/bash
# Plays the commands of the schedulers that the testbed lacks, by the name that it is called under. It grants whatever
# the file `grant` lists, a host and its cores on each line, and reaches the hosts through ssh.
set -eu
here=$(dirname "$0")
mapfile -t hosts < <(cut -d ' ' -f 1 "$here/grant")

# shellcheck disable=SC2029 # The words are quoted here for the far shell.
on() { ssh "$1" "cd $here; PATH=$(printf %q "$PATH") $(printf '%q ' env "${@:2}")"; }
in_background() { on "$@" </dev/null >>"$here/out" 2>&1 & }
node_file() { awk -v each="$1" '{ for (i = 0; i < $2 / each; i++) print $1 }' "$here/grant" >"$here/nodes"; }
option() { grep -oPm1 -- "$1\K[0-9]+" "$2" | head -1; }

pbs() {
    local script=${*: -1} variables=(PBS_JOBID=7.server "PBS_NODEFILE=$here/nodes" "PBS_O_WORKDIR=$here")
    if grep -q select= "$script"; then
        node_file "$(option ompthreads= "$script")"
        variables+=("NCPUS=$(option ompthreads= "$script")")
    else
        node_file 1
        variables+=("PBS_NUM_NODES=${#hosts[@]}")
    fi
    in_background "${hosts[0]}" "${variables[@]}" bash -c "cd /; bash $(realpath "$script"); echo ended \$?"
    echo 7.server
}

lsf() {
    cat >"$here/spooled"
    node_file 1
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

# Only a task map says where tasks go. Without one, each takes the next cores of the grant.
flux_run() {
    local map='' tasks=0 width=1 host first ids=()
    while [[ $1 == -* ]]; do
        case $1 in
            --taskmap=hostfile:*) map=${1#*:} ;;
            --ntasks=*) tasks=${1#*=} ;;
            --cores-per-task=*) width=${1#*=} ;;
            -o) shift ;;
        esac
        shift
    done
    while read -r host first; do
        on "$host" "FLUX_TASK_RANK=${#ids[@]}" "OMP_NUM_THREADS=${OMP_NUM_THREADS-}" \
            ${first:+taskset -c "$first-$((first + width - 1))"} "$@" </dev/null &
        ids+=($!)
    done < <(cat "$map" 2>/dev/null || awk -v w="$width" '{ for (i = 0; i + w <= $2; i += w) print $1, i }' "$here/grant" | head -"$tasks")
    for id in "${ids[@]}"; do wait "$id"; done
}

flux() {
    case $1 in
        batch) in_background "${hosts[0]}" FLUX_URI=local:// bash -c "bash ${*: -1}; echo ended \$?" && echo ƒ8 ;;
        run) flux_run "${@:2}" ;;
        getattr) echo ƒ8 ;;
        hostlist) printf '%s\n' "${hosts[@]}" ;;
        resource)
            awk '{ ranks = ranks comma "{\"rank\": \"" NR - 1 "\", \"children\": {\"core\": \"0-" $2 - 1 "\"}}"
                   names = names comma "\"" $1 "\""; comma = "," }
                END { print "{\"execution\": {\"R_lite\": [" ranks "], \"nodelist\": [" names "]}}" }' "$here/grant"
            ;;
    esac
}

case ${0##*/} in
    qsub) pbs "$@" ;;
    bsub) lsf ;;
    condor_submit) htcondor "$@" ;;
    condor_chirp) chirp "$@" ;;
    condor_config_val) echo "$here" ;;
    flux) flux "$@" ;;
    pbs_tmrsh) on "$@" ;;
    pbsdsh) on "${@:2}" ;;
    blaunch) on "${@:3}" ;;
esac
