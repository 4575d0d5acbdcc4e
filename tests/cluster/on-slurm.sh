#!/usr/bin/env bash
# Start a one-node Slurm, and run the cluster test on it. Call it through `make test-cluster`, as
# root: the private network keeps the daemons on loopback, and the private mount spares /etc/slurm.
set -euo pipefail

if [ "$(ip -oneline link show up | wc -l)" -ne 0 ]; then
    echo "error: this must run in a new network namespace; use make test-cluster" >&2
    exit 1
fi
state=$(mktemp -d)
node=$(hostname -s)
chmod 755 "$state"
mkdir "$state/etc" "$state/controller" "$state/spool"
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mount --bind "$state/etc" /etc/slurm

cat >/etc/slurm/slurm.conf <<CONF
ClusterName=smallsample
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
JobCompType=jobcomp/filetxt
JobCompLoc=$state/jobs.txt
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
ReturnToService=2
# With no accounts only squeue knows a job, so it must remember for longer than the test may take.
MinJobAge=3600
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=$node Default=YES State=UP
CONF

stop() {
    scancel --partition main || true
    jobs -p | xargs kill
    wait || true
    rm -rf "$state"
}
trap stop EXIT

mungekey --create --keyfile "$state/munge.key"
munged --foreground --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" 2>"$state/munge.log" &
sleep 1
slurmctld -D >"$state/controller.log" 2>&1 &
slurmd -D >"$state/node.log" 2>&1 &
for _ in $(seq 30); do
    [ "$(sinfo --noheader --format %t 2>/dev/null)" = idle ] && break
    sleep 1
done

SLURM_TEST_JOBS="$state/jobs.txt" timeout --signal KILL 900 pytest tests/cluster
