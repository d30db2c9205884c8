#!/usr/bin/env bash
# cluster.sh FOLDER COMMAND…: starts a Slurm cluster of two nodes, n1 and n2, runs COMMAND on its login node and
# stops the cluster again. Its state and logs go to FOLDER, which must be new. `cluster.sh /tmp/c bash` gives a shell.
# cluster.sh --check: exits 1, and says why, if this machine can't do that.
#
# The cluster has network, mount, process and host-name namespaces of its own. So it cannot be reached from outside,
# changes nothing on the host, and no process of it outlives COMMAND. Within it, each of the three hosts has its own
# network namespace, name, /dev/shm and /etc/hosts. The last two are FOLDER/shm-HOST and FOLDER/hosts-HOST, and
# `ip -n HOST` configures its network.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
isolate=(unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc)
declare -A addresses=([login]=10.9.0.10 [n1]=10.9.0.1 [n2]=10.9.0.2)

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
  "${isolate[@]}" sh -c 'ip link add type bridge && ip link add type veth' 2>/dev/null ||
    fail "this kernel has no bridge or no veth devices"
}

configure() {
  cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=login(${addresses[login]})
SlurmUser=root
AuthInfo=socket=/run/munge.socket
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
SelectTypeParameters=CR_CPU_Memory,CR_Pack_Nodes
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
MinJobAge=3600
ReturnToService=2
GresTypes=gpu
NodeName=n1 NodeAddr=${addresses[n1]} CPUs=4 RealMemory=4000 Gres=gpu:fake:2
NodeName=n2 NodeAddr=${addresses[n2]} CPUs=4 RealMemory=4000 Gres=gpu:fake:2
PartitionName=all Nodes=n1,n2 Default=YES
CONF
  # Slurm hands out these GPUs like real ones. It only asks that each has a device file.
  printf 'Name=gpu Type=fake File=/dev/%s\n' full zero >"$folder/gres.conf"
  mkdir "$folder"/{state,tmp-n1,tmp-n2}
  mount -t tmpfs -o mode=755 tmpfs /run
  # slurmd needs this, and `ip netns exec` mounts a new /sys without it.
  mkdir /run/cgroup
  mount --rbind /sys/fs/cgroup /run/cgroup
}

connect() {
  ip link add switch up type bridge
  for host in "${!addresses[@]}"; do
    ip netns add "$host"
    ip link add "to-$host" up master switch type veth peer name eth0 netns "$host"
    ip -n "$host" address add "${addresses[$host]}/24" dev eth0
    ip -n "$host" link set eth0 up
    ip -n "$host" link set lo up
    # Docker gives every host this address.
    ip -n "$host" link add docker0 up type bridge
    ip -n "$host" address add 172.17.0.1/16 dev docker0
    mkdir "$folder/shm-$host"
    mount -t tmpfs tmpfs "$folder/shm-$host"
    # Debian gives a host's own name an address that its peers cannot use.
    printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$host" >"$folder/hosts-$host"
    for peer in "${!addresses[@]}"; do
      [[ $peer == "$host" ]] || echo "${addresses[$peer]} $peer"
    done >>"$folder/hosts-$host"
  done
}

# on HOST COMMAND…
on() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  ip netns exec "$1" unshare --uts --ipc sh -ec '
    hostname "$1"
    mount --bind "$0/hosts-$1" /etc/hosts
    mount --bind "$0/shm-$1" /dev/shm
    mount --rbind /run/cgroup /sys/fs/cgroup
    shift
    exec "$@"' "$folder" "$@"
}

start() {
  (umask 077 && head -c 128 /dev/urandom >/run/munge.key)
  on login munged --force --key-file=/run/munge.key --socket=/run/munge.socket --pid-file=/run/munge.pid \
    --seed-file=/run/munge.seed --log-file="$folder/munge.log"
  on login slurmctld -c
  for node in n1 n2; do on "$node" slurmd; done
  until [[ $(on login sinfo --noheader --format='%D %t') == "2 idle" ]]; do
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
  # Here the ranks outnumber the cores.
  export OMPI_MCA_mpi_yield_when_idle=1
  configure
  connect
  start
  # This shell stays, to reap orphans. When it ends, the kernel ends every other process of the cluster.
  on login "$@"
fi
