#!/usr/bin/env bash
# cluster.sh FOLDER COMMAND…: starts a Slurm cluster of two nodes, n1 and n2, runs COMMAND on its login node and
# stops the cluster again. Its state and logs go to FOLDER, which must be new. `cluster.sh /tmp/c bash` gives a shell.
# cluster.sh --check: exits 1, and says why, if this machine can't do that.
#
# The cluster has network, mount, process and host-name namespaces of its own. So it can be reached only over its
# own loopback, changes nothing on the host, and no process of it outlives COMMAND.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
isolate=(unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc)

fail() {
  echo "$*" >&2
  exit 1
}

check() {
  for program in slurmctld slurmd sbatch munged ip unshare nsenter; do
    command -v "$program" >/dev/null ||
      fail "$program is missing: apt-get install slurmctld slurmd slurm-client munge libpmix-dev iproute2"
  done
  ((EUID == 0)) || fail "Slurm's daemons need root"
  "${isolate[@]}" true 2>/dev/null || fail "root may not make namespaces here"
}

configure() {
  cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$folder/state
SlurmdSpoolDir=/run/spool-%n
TmpFS=$folder/tmp-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/%n.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
MinJobAge=3600
ReturnToService=2
GresTypes=gpu
NodeName=n1 NodeAddr=127.0.0.1 Port=17001 CPUs=4 RealMemory=4000 Gres=gpu:2
NodeName=n2 NodeAddr=127.0.0.1 Port=17002 CPUs=4 RealMemory=4000 Gres=gpu:2
PartitionName=all Nodes=n1,n2 Default=YES
CONF
  # Slurm hands out these GPUs like real ones. It only asks that each has a device file.
  printf 'Name=gpu File=/dev/%s\n' full zero >"$folder/gres.conf"
  mkdir "$folder"/{state,tmp-n1,tmp-n2}
  echo "127.0.0.1 localhost login n1 n2" >"$folder/hosts"
  mount --bind "$folder/hosts" /etc/hosts
  mount -t tmpfs -o mode=755 tmpfs /run
  mount -t tmpfs tmpfs /dev/shm
  hostname login
  ip link set lo up
  # Slurm asks getaddrinfo for configured addresses only, and 127.0.0.1 does not count as one.
  ip address add 127.0.0.2/8 dev lo
}

start() {
  (umask 077 && head -c 128 /dev/urandom >/run/munge.key)
  munged --force --key-file=/run/munge.key --socket=/run/munge.socket --pid-file=/run/munge.pid \
    --seed-file=/run/munge.seed --log-file="$folder/munge.log"
  slurmctld -c
  for node in n1 n2; do unshare --uts sh -c "hostname $node && slurmd -N $node"; done
  until [[ $(sinfo --noheader --format='%D %t') == "2 idle" ]]; do
    ((SECONDS < 300)) || fail "the nodes did not come up; the logs are in $folder"
    sleep 0.1
  done
}

if [[ ${1:-} == --check ]]; then
  check
elif (($# < 2)); then
  fail "usage: cluster.sh FOLDER COMMAND… | --check"
elif (($$ != 1)); then
  check
  mkdir "$1"
  exec "${isolate[@]}" "$0" "$@"
else
  folder=$(realpath "$1")
  shift
  unset "${!SLURM_@}" "${!SBATCH_@}"
  export SLURM_CONF=$folder/slurm.conf
  # Open MPI leaves out loopback unless it is told otherwise, and here the ranks outnumber the cores.
  export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1
  export OMPI_MCA_oob_tcp_if_include=lo
  configure
  start
  # This shell stays, to reap orphans. When it ends, the kernel ends every other process of the cluster.
  "$@"
fi
