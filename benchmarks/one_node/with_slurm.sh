#!/bin/bash
# with_slurm.sh FOLDER COMMAND...: run a command beside a one-node Slurm that listens on loopback.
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
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=16384
PartitionName=checks Nodes=ALL MaxTime=INFINITE
CONF

trap 'kill $(cat "$state"/*.pid)' EXIT
mungekey --create --force --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munged.pid" --log-file "$state/munged.log" --seed-file "$state/munged.seed"
slurmctld -c
slurmd
timeout 60 sh -c 'until sinfo --noheader --format %t | grep -qx idle; do sleep 1; done'
"$@"
