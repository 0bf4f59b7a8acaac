# Reads callgrind's profile of a marked stretch (marks.h), written without compression, and prints its key and its
# instructions per operation.
#
# For "instructions:transport", only those below MPI count: the calls that MPI makes into libfabric, a provider or
# UCX, less the calls that these make back, and less their calls of memcpy and memmove.

function layer(object) {
  if (object ~ /\/lib(fabric|[a-z]+-fi|uc[mpst])[._][^\/]*$/) return "transport"
  return object ~ /\/libmpi[^\/]*$/ ? "mpi" : "other"
}

/^desc: Trigger: .* mark: end / { key = $(NF - 1); operations = $NF }
/^ob=/ { caller = callee = layer($0) }
/^cob=/ { callee = layer($0) }
/^cfn=/ { copies = $0 ~ /^cfn=_*mem(cpy|move)/ }
/^calls=/ {
  getline
  if (caller == "mpi" && callee == "transport") below += $2
  if (caller == "transport" && (callee == "mpi" || copies)) below -= $2
  callee = caller
}
$1 == "totals:" { total = $2 }

END { if (key != "") print key, (key ~ /^instructions:transport:/ ? below : total) / operations }
