#!/usr/bin/env bash
# A job that writes down its own times and devices, and notices by itself if it shares a GPU or runs twice.
# Usage: probe.sh SECONDS, or probe.sh wait to run until the test lets it end.
id=$SWEEPFLOW_JOB_ID
node=${SWEEPFLOW_NODE-}${SLURMD_NODENAME-}
note() { echo "$id $1 $EPOCHREALTIME ${CUDA_VISIBLE_DEVICES:--} $$ ${node:--}" >> "$PROBE/events"; }

take_a_quarter() {
    for quarter in 1 2 3 4; do
        exec {lock}> "$PROBE/../gpu-$node$1.$quarter.lock"
        flock -n "$lock" && return
    done
}

# Children inherit these locks, so one that outlives the job is caught by the next.
exec {lock}> "$PROBE/$id.lock"
flock -n "$lock" || note twice
for gpu in ${CUDA_VISIBLE_DEVICES//,/ }; do
    exec {lock}> "$PROBE/../gpu-$node$gpu.lock"
    flock -n ${SWEEPFLOW_GPU_SHARE:+--shared} "$lock" || note shared
    if [ "${SWEEPFLOW_GPU_SHARE-}" = 0.25 ]; then
        take_a_quarter "$gpu" || note shared
    fi
done

# Like a script that saves a checkpoint and ends well.
trap 'note term; exit 0' TERM
note start
echo "working on $id"
if [ "$1" = wait ]; then
    until [ -e "$PROBE/go-$id" ] || [ -e "$PROBE/go" ]; do sleep 0.2; done
else
    sleep "$1"
fi
if [ -e "$PROBE/fail-$id" ]; then
    note fail
    echo "ValueError: $id broke"
    exit 3
fi
note end
