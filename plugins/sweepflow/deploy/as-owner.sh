#!/bin/sh
# In the image, `sweepflow` and `airflow` are links to this. It runs the real one as the owner of the
# project's folder, so that root owns nothing there, also after a `docker compose exec`.
set -eu
program=$SWEEPFLOW_VENV/bin/${0##*/}
project=${SWEEPFLOW_PROJECT:-.}
user=$(stat -L -c %u "$project") group=$(stat -L -c %g "$project")

# Caches outlast the container here. Python asks for $USER before it looks for the id in /etc/passwd.
export HOME="${SWEEPFLOW_HOME:-$PWD/sweepflow-home}/user" USER=sweepflow

if [ "$(id -u)" != 0 ]; then
    exec "$program" "$@"
fi
# Where the host had no folder of leases, Docker has made one that only root can write in.
if [ -d "${SWEEPFLOW_LEASES:-}" ]; then
    find "$SWEEPFLOW_LEASES" -maxdepth 0 -empty -user root -exec chmod 1777 {} +
fi
# The groups of Compose's `group_add` stay, and root's own goes.
groups=$group
for each in $(id -G); do
    [ "$each" = 0 ] || groups=$groups,$each
done
exec setpriv --reuid "$user" --regid "$group" --groups "$groups" "$program" "$@"
