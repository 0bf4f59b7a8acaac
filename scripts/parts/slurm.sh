# shellcheck shell=bash
# The batch script of docs/mpi.md, on a Slurm whose two nodes are hosts of scripts/net-hosts.

declare -g root build results # set by the script that sources this

source "$root/scripts/lib/mpi.sh"

prepare_slurm() {
  local mpi
  if [ "$(id -u)" != 0 ]; then
    record SKIP slurm "it needs root"
    return
  fi
  obtain slurm || return 0
  for mpi in openmpi4 mpich; do
    mkdir -p "$results/slurm-$mpi"
    if obtain $mpi; then mpi_compile $mpi "$results/slurm-$mpi/app" "$root/fabtests/mpi/ring.c"; fi
  done
  quietly make -C "$build" install prefix="$results/slurm-prefix"
}

# All that it keeps is in /run, which goes with the hosts.
start_slurm() {
  local host
  export SLURM_CONF=/run/slurm/slurm.conf
  mkdir -p /run/slurm/{state,host0,host1} /run/munge
  cat >$SLURM_CONF <<END
ClusterName=test
SlurmctldHost=host0
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmctldPidFile=/run/slurm/controller.pid
SlurmdPidFile=/run/slurm/%n.pid
SlurmdSpoolDir=/run/slurm/%n
TmpFS=/run/slurm/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
NodeName=host[0-1] CPUs=4
PartitionName=all Nodes=ALL Default=yes
END
  echo CgroupPlugin=cgroup/v1 >/run/slurm/cgroup.conf # this one makes no cgroup unless it is asked to
  mungekey --keyfile=/run/munge/key
  munged --foreground --force --key-file=/run/munge/key --seed-file=/run/munge/seed &
  until munge -n >/dev/null 2>&1; do sleep 0.1; done
  slurmctld -D &
  for host in host0 host1; do ssh $host exec slurmd -D & done
  # shellcheck disable=SC2016 # that shell expands it
  limited bash -c 'until [ "$(sinfo -h -t idle -o %D)" = 2 ]; do sleep 0.2; done'
}

# runs_the_batch_script MPI SLURMS-PLUGIN
runs_the_batch_script() {
  local status=0
  cd "$results/slurm-$1" || exit
  awk '/^```/ {inside = 0} /^#!\/bin\/sh/ {inside = 1} inside' "$root/docs/mpi.md" >job.sh
  unset "${!FI_@}"
  FI_XFER_STATS=1 limited sbatch --wait job.sh "$results/slurm-prefix" "$2" || status=$?
  cat xfer-info.log slurm-*.out
  [ $status = 0 ] || fail "the job's exit status is $status"
  [ "$(grep -c 'xfer can run, over TCP' xfer-info.log)" = 2 ] || fail "xfer-info did not run on both nodes"
  [ "$(grep -c 'counts of 10.77.0.[12]:.* tcp_sends=[1-9]' slurm-*.out)" -ge 8 ] || fail "not every rank sent on TCP"
}

runs_both_mpis() {
  start_slurm
  runs_the_batch_script openmpi4 pmix
  runs_the_batch_script mpich pmi2
}

run_slurm() {
  if [[ -x $results/slurm-openmpi4/app && -x $results/slurm-mpich/app ]]; then check tcp/slurm runs_both_mpis; fi
}
