# Turns samples, which are lines of GROUP PEER WORKLOAD VALUE, into a line for each figure, in the order of the samples:
# GROUP WORKLOAD PEER UNIT BETTER MEDIAN LEAST GREATEST RUNS, separated by tabs.
#
# It reads the samples twice. Those of shared memory end with the distance between the cores, before and after. If the
# cores were sometimes near and sometimes more than twice as far, the group is split in two, and a sample counts only if
# it was taken wholly at one distance.

function is_far(distance) { return distance > 2 * nearest }

function remember(cell) {
  if (!(cell in count)) cells[++cell_count] = cell
  count[cell] += 0
}

NR == FNR {
  if ($1 == "shm" && $5 > 0 && (nearest == "" || $5 < nearest)) nearest = $5
  if ($1 == "shm" && $5 > farthest) farthest = $5
  next
}

$1 == "shm" && $5 > 0 && is_far(farthest) {
  remember("shm-near\t" $3 "\t" $2)
  remember("shm-far\t" $3 "\t" $2)
  if (is_far($5) != is_far($6)) next
  $1 = is_far($5) ? "shm-far" : "shm-near"
}

# Sets unit and better.
function in_unit(group, workload, value,    field) {
  split(workload, field, ":")
  better = "lower"
  if (field[1] ~ /^(instructions|syscalls|packets|doorbells|ioctls|misses)$/) { unit = field[1]; return value }
  if (field[1] == "first") { unit = "ms"; return value * 1e3 }
  if (field[1] == "burst") { unit = "%"; return value * 100 }
  if (field[1] !~ /^(overlap|threads|stream|write|read)$/ && group !~ /^rails/) { unit = "µs"; return value * 1e6 }
  better = "higher"
  if (field[1] == "overlap") { unit = "%"; return value * 100 }
  if (field[1] == "threads") { unit = "messages/µs"; return 1e-6 / value }
  unit = "MB/s"
  return field[2] / value / 1e6
}

{
  cell = $1 "\t" $3 "\t" $2
  value = in_unit($1, $3, $4)
  remember(cell)
  units[cell] = unit "\t" better
  for (i = ++count[cell]; i > 1 && sorted[cell, i - 1] > value; i--) sorted[cell, i] = sorted[cell, i - 1]
  sorted[cell, i] = value
}

END {
  for (c = 1; c <= cell_count; c++) {
    if (!(n = count[cell = cells[c]])) continue
    median = (sorted[cell, int((n + 1) / 2)] + sorted[cell, int(n / 2) + 1]) / 2
    printf "%s\t%s\t%.6g\t%.6g\t%.6g\t%d\n", cell, units[cell], median, sorted[cell, 1], sorted[cell, n], n
  }
}
