#!/usr/bin/env bash
# Start a private one-node SLURM on loopback for the tests, as root, keeping its state in the folder $1.
# Tests use it when SCALING_TEST_SLURM names $1/slurm.conf. Stop it with: kill $(cat $1/*.pid)
set -euo pipefail
state=$(realpath "${1:?give an empty folder}")
node=$(hostname -s)
chmod 755 "$state"

mungekey --create --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" --pid-file "$state/munge.pid" \
  --log-file "$state/munge.log" --seed-file "$state/munge.seed"

export SLURM_CONF=$state/slurm.conf
{
  echo "ClusterName=tests"
  echo "SlurmctldHost=$node(127.0.0.1)"
  # Bind to the node's own address, which is loopback, and not to every interface.
  echo "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny"
  echo "AuthInfo=socket=$state/munge.socket"
  echo "StateSaveLocation=$state/controller"
  echo "SlurmdSpoolDir=$state/node"
  for daemon in Slurmctld Slurmd; do
    echo "${daemon}PidFile=$state/$daemon.pid"
    echo "${daemon}LogFile=$state/$daemon.log"
  done
  # No cgroups, mail or MPI, and two jobs at a time whatever the hardware.
  printf '%s\n' SlurmUser=root ProctrackType=proctrack/linuxproc MailProg=/bin/true MpiDefault=none \
    SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides
  echo "NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096"
  # A job in `urgent` pre-empts one in `tests`.
  printf '%s\n' PreemptType=preempt/partition_prio PreemptMode=REQUEUE
  echo "PartitionName=tests Nodes=$node Default=YES GraceTime=600"
  echo "PartitionName=urgent Nodes=$node PriorityTier=2"
} >"$SLURM_CONF"
mkdir "$state/controller" "$state/node"
slurmctld
slurmd
