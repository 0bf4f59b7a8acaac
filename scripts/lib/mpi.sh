# shellcheck shell=bash
# Building and starting programs with each MPI (openmpi4, openmpi5, mpich, intelmpi), with no way round the provider.
# The ranks are on one host, or else on the first two of scripts/net-hosts.

declare -g root link_environment # set by the script that sources this

# mpi_tool MPI NAME: prints the path of mpicc or mpiexec.
mpi_tool() {
  case $1 in
    openmpi4) command -v "$2.openmpi" || command -v "$2" ;;
    openmpi5) echo "$XFER_OPENMPI5/bin/$2" ;;
    mpich) echo "$XFER_MPICH/bin/$2" ;;
    intelmpi) echo "$XFER_INTELMPI/bin/$2" ;;
  esac
}

# mpi_compile MPI PROGRAM SOURCE...
mpi_compile() {
  local compiler search=() flags=(-std=gnu11 -O2 -g -Wall -Wextra -Werror -pthread -o "$2" "${@:3}")
  compiler=$(mpi_tool "$1" mpicc)
  # The old kind of search path also holds for what is loaded later, so xfer gets this MPI's own libibverbs.
  [ "$1" = openmpi4 ] || search=("-Wl,--disable-new-dtags,-rpath,${compiler%/bin/*}/lib")
  # Intel's run time comes with no headers, and has MPICH's binary interface.
  [ "$1" != intelmpi ] || compiler=gcc flags+=(-I"$XFER_MPICH/include" -L"$XFER_INTELMPI/lib" -lmpi)
  OMPI_CC=gcc MPICH_CC=gcc "$compiler" "${flags[@]}" "${search[@]}"
}

# mpi_launcher MPI RANKS [PATH]: sets $launcher to the words that go before a program. Each MPI reports its provider.
# PATH is how Open MPI reaches the provider: "tagged" (pml/cm over mtl/ofi, the default), "windows" (that, and osc/rdma
# over btl/ofi; in the guest as if on two hosts, unless it is "windows-one-host") or "ob1" (pml/ob1 over btl/ofi).
mpi_launcher() {
  local setting hosts=(-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)
  launcher=("$(mpi_tool "$1" mpiexec)" -n "$2")
  if [[ $1 != openmpi* ]]; then
    [ -z "${NET_HOSTS-}" ] || hosts=(-launcher ssh -launcher-exec /run/bin/ssh -hosts 'host0,host1')
    case $1 in
      mpich) launcher+=(-genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1 -genv MPIR_CVAR_DEBUG_SUMMARY 1) ;;
      intelmpi)
        launcher+=(-genv I_MPI_FABRICS ofi -genv MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS 0 -genv I_MPI_DEBUG 1
          -genv I_MPI_PIN 0 -genv I_MPI_THREAD_YIELD 2 -genv I_MPI_SPIN_COUNT 1 -ppn $(($2 / 2)))
        ;;
    esac
    launcher+=("${hosts[@]}")
    for setting in "${link_environment[@]}"; do launcher+=(-genv "${setting%%=*}" "${setting#*=}"); done
    return
  fi

  launcher+=(--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1
    --mca opal_common_ofi_provider_include "$FI_PROVIDER" --mca opal_common_ofi_verbose 1)
  case ${3:-tagged} in
    tagged) launcher+=(--mca pml cm --mca mtl ofi --mca btl self) ;;
    windows*) launcher+=(--mca pml cm --mca mtl ofi --mca btl 'self,ofi' --mca osc rdma --mca osc_rdma_btls ofi) ;;
    ob1) launcher+=(--mca pml ob1 --mca btl 'self,ofi' --mca btl_ofi_mode 2) ;;
  esac
  for setting in "${link_environment[@]}"; do launcher+=(-x "$setting"); done

  if [[ -n ${NET_HOSTS-} && ${3-} != windows-one-host ]]; then
    launcher+=(--host "host0:$(($2 / 2)),host1:$(($2 / 2))")
  elif [[ ${3-} == windows && -n ${RXE_HOST-} ]]; then
    launcher+=(--host "localhost:$(($2 / 2)),127.0.0.2:$(($2 / 2))")
    [ "$1" != openmpi4 ] || launcher+=(--mca plm_rsh_agent "$root/scripts/guest/pretend-host")
    [ "$1" != openmpi5 ] || launcher+=(--prtemca plm_ssh_agent "$root/scripts/guest/pretend-host")
  elif [ "$1" = openmpi4 ]; then
    launcher+=(--mca plm isolated) # it would otherwise insist on an ssh that it never uses
  fi
}

# mpi_provider FILE: prints the providers that an MPI says it chose, in the output of a job.
mpi_provider() { sed -nE 's/.*(mtl:ofi:prov(ider)?|libfabric provider): ([^ ]+).*/\3/p' "$1" | sort -u; }

# Open MPI 5 ends its warnings with one, which would hide the next line from awk.
without_nuls() { "$@" 2>&1 | tr -d '\0'; }
