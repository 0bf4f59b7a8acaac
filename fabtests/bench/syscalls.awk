# Reads the output of "strace -f -y", and prints each key of the marked stretches (marks.h) with its system calls per
# operation. Soft-RoCE's doorbells are left out, since a real NIC needs no call for them.
# The calls of each key are listed by name in the file `listing`.

/"mark: beginning"/ { marked[$1] = 1; next }

match($0, /"mark: end [^"]*/) {
  split(substr($0, RSTART, RLENGTH), word, " ")
  if (!(word[3] in operations)) keys[++key_count] = word[3]
  operations[word[3]] = word[4]
  for (name in names) {
    total[word[3]] += calls[$1, name]
    if (calls[$1, name]) print word[3], "thread " $1, name, calls[$1, name] / word[4] >listing
    calls[$1, name] = 0
  }
  marked[$1] = 0
}

marked[$1] && $2 ~ /^[a-z_0-9]+\(/ && $2 !~ /^write\([0-9]+<\/dev\/infiniband\/uverbs/ {
  name = substr($2, 1, index($2, "(") - 1)
  names[name] = 1
  calls[$1, name]++
}

END { for (k = 1; k <= key_count; k++) print keys[k], total[keys[k]] / operations[keys[k]] }
