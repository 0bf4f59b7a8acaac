# Turns lines of LINK PEER WORKLOAD VALUE into a Markdown table for each link. A value is a count of instructions,
# or seconds per message. The first peer of a link is the one that the ratios are about.

function remember(list, key, item) {
  if (!((key, item) in known)) list[key, ++list[key]] = item
  known[key, item] = 1
}

function size_name(bytes) {
  if (bytes % 1048576 == 0) return bytes / 1048576 " MiB"
  return bytes % 1024 == 0 ? bytes / 1024 " KiB" : bytes " B"
}

# Sets title[workload], and returns the value in the unit that the title names.
function in_unit(workload, value,    field) {
  split(workload, field, ":")
  if (field[1] == "instructions") {
    title[workload] = "Instructions per 8 B message"
    return value
  }
  if (field[1] == "pingpong") {
    title[workload] = size_name(field[2]) " ping-pong, µs one way"
    return value * 1e6
  }
  title[workload] = size_name(field[2]) " stream, window " field[3] ", " (field[2] < 1024 ? "messages/ms" : "MB/s")
  return field[2] < 1024 ? 1e-3 / value : field[2] / value / 1e6
}

function insert_sorted(cell, value,    i) {
  for (i = ++count[cell]; i > 1 && sorted[cell, i - 1] > value; i--) sorted[cell, i] = sorted[cell, i - 1]
  sorted[cell, i] = value
}

function median(cell) { return (sorted[cell, int((count[cell] + 1) / 2)] + sorted[cell, int(count[cell] / 2) + 1]) / 2 }

function figure(value) { return sprintf(value >= 100 ? "%.0f" : value >= 10 ? "%.1f" : value >= 1 ? "%.2f" : "%.3f", value) }

function with_spread(cell) {
  if (count[cell] == 1) return figure(median(cell))
  return figure(median(cell)) " (" figure(sorted[cell, 1]) "–" figure(sorted[cell, count[cell]]) ")"
}

function print_row(link, workload,    row, line, p) {
  row = link SUBSEP workload SUBSEP
  line = "| " title[workload] " | " (workload ~ /^stream/ ? "higher" : "lower") " |"
  for (p = 1; p <= peers[link]; p++) line = line " " with_spread(row peers[link, p]) " |"
  for (p = 2; p <= peers[link]; p++) line = line sprintf(" %.2f |", median(row peers[link, 1]) / median(row peers[link, p]))
  print line
}

function print_table(link,    head, rule, p, w) {
  head = "| On " link " | Better |"
  rule = "|---|---|"
  for (p = 1; p <= peers[link]; p++) head = head " " peers[link, p] " |"
  for (p = 2; p <= peers[link]; p++) head = head " " peers[link, 1] " / " peers[link, p] " |"
  for (p = 1; p < 2 * peers[link]; p++) rule = rule "--:|"
  print head "\n" rule
  for (w = 1; w <= workloads[link]; w++) print_row(link, workloads[link, w])
  print ""
}

{
  remember(links, "all", $1)
  remember(peers, $1, $2)
  remember(workloads, $1, $3)
  insert_sorted($1 SUBSEP $3 SUBSEP $2, in_unit($3, $4))
}

END { for (l = 1; l <= links["all"]; l++) print_table(links["all", l]) }
