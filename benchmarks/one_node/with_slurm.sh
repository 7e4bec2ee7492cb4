#!/bin/bash
# with_slurm.sh FOLDER COMMAND...: run a command beside a one-node Slurm that listens on loopback.
# It has two make-believe GPUs, and the partitions that PARTITIONS lists.
set -euo pipefail
state=$1/slurm-state host=$(hostname -s)
shift
mkdir -p "$state"
export SLURM_CONF=$state/slurm.conf

cat > "$SLURM_CONF" <<CONF
ClusterName=checks
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$state/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=16384 Gres=gpu:2
GresTypes=gpu
CONF
for name in ${PARTITIONS:-checks}; do
    echo "PartitionName=$name Nodes=ALL MaxTime=INFINITE" >> "$SLURM_CONF"
done
for n in 0 1; do
    [ -e "$state/nvidia$n" ] || mknod "$state/nvidia$n" c 1 3
done
echo "Name=gpu File=$state/nvidia[0-1]" > "$state/gres.conf"

trap 'kill $(cat "$state"/*.pid)' EXIT
mungekey --create --force --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munged.pid" --log-file "$state/munged.log" --seed-file "$state/munged.seed"
slurmctld -c
slurmd
timeout 60 sh -c 'until sinfo --noheader --format %t | grep -x idle >/dev/null; do sleep 1; done'
"$@"
