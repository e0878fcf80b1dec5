#!/bin/sh
# What the ranks of the conformance suite's jobs do. The first argument names the task.

case $1 in
print)
    echo "out $JOBTILE_RANK [$JOBTILE_DOCTOR_SUBMITTED] [$JOBTILE_DOCTOR_STATED]"
    echo "err $JOBTILE_RANK" >&2
    if [ "$JOBTILE_RANK" = 0 ]; then cat; fi
    ;;
memory)
    dd if=/dev/zero of=/dev/null bs=384M count=1
    ;;
fail)
    # The last rank fails, and the others would outlast the job's time.
    if [ $((JOBTILE_RANK + 1)) != "$JOBTILE_SIZE" ]; then exec sleep 600; fi
    if [ "$2" = signal ]; then kill -ABRT $$; fi
    exit 3
    ;;
member)
    echo "member $2"
    [ "$2" != 2 ]
    ;;
gate)
    # Listing a directory makes NFS look for new files in it.
    until ls >/dev/null && [ -e open ]; do sleep 1; done
    sleep 2
    : >"ended-$2"
    exit "$3"
    ;;
follow)
    ls >/dev/null && [ -e "ended-$2" ]
    ;;
save)
    terms=0
    trap 'terms=$((terms + 1))' TERM
    echo "ready $JOBTILE_RANK"
    while [ "$terms" = 0 ]; do sleep 1; done
    for _ in $(seq "$2"); do sleep 1; done
    echo "saved $JOBTILE_RANK after $terms TERM"
    ;;
esac
