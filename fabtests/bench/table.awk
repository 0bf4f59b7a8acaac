# Turns the lines of figures.awk into a Markdown table for each group, with the help of rows.awk. A ratio is of the
# group's first peer to the best of the others but perftest and bare, which have no tags or guarantees, and tcp-open and
# mr-basic, which are xfer. Of a sweep, only some sizes and the worst are shown, unless `every_row` is set.
BEGIN { FS = "\t" }

function remember(list, key, item) {
  if (!((key, item) in known)) list[key, ++list[key]] = item
  known[key, item] = 1
}

function figure(value) { return sprintf(value >= 100 ? "%.0f" : value >= 10 ? "%.1f" : value >= 1 ? "%.2f" : "%.3f", value) }

# Empty if there is nothing to compare with. A row that has a baseline is compared with that.
function ratio(group, workload,    row, p, peer, best, value) {
  row = group SUBSEP workload SUBSEP
  for (p = 2; p <= peers[group]; p++) {
    if ((peer = peers[group, p]) ~ /^(perftest|bare|tcp-open|mr-basic)$/ || text[row peer] == "") continue
    value = median[row peer]
    if (best == "" || (better[group, workload] == "lower" ? value < best : value > best)) best = value
  }
  if (baseline(workload) != "") best = median[group, baseline(workload), peers[group, 1]]
  return best > 0 && text[row peers[group, 1]] != "" ? median[row peers[group, 1]] / best : ""
}

function print_row(group, workload, prefix,    line, p, value) {
  line = "| " prefix title(workload) " | " unit[group, workload] " |"
  for (p = 1; p <= peers[group]; p++) line = line " " text[group, workload, peers[group, p]] " |"
  value = ratio(group, workload)
  print line (value == "" ? " |" : sprintf(" %.2f |", value))
}

function print_table(group,    head, rule, p, w, workload, kind, behind, worst, worst_of, hidden) {
  head = "| " group " | Unit |"
  rule = "|---|---|--:|"
  for (p = 1; p <= peers[group]; p++) { head = head " " peers[group, p] " |"; rule = rule "--:|" }
  print head " Ratio |\n" rule
  for (w = 1; w <= workloads[group]; w++) {
    split(workload = workloads[group, w], kind, ":")
    if (every_row || workloads[group] == 1 || kind[1] !~ /^(pingpong|stream)$/ || kind[2] ~ /^(8|4096|16384|1048576)$/) print_row(group, workload)
    else hidden = 1
    if (!(behind = ratio(group, workload))) continue
    if (kind[1] == "stream") behind = 1 / behind
    if (behind > worst[kind[1]]) { worst[kind[1]] = behind; worst_of[kind[1]] = workload }
  }
  if (hidden && worst["pingpong"] && worst["stream"]) { print_row(group, worst_of["pingpong"], "Worst size: "); print_row(group, worst_of["stream"], "Worst size: ") }
  print ""
}

{
  remember(groups, "all", $1)
  remember(workloads, $1, $2)
  remember(peers, $1, $3)
  unit[$1, $2] = $4
  better[$1, $2] = $5
  median[$1, $2, $3] = $6
  text[$1, $2, $3] = figure($6) ($9 > 1 ? " (" figure($7) "–" figure($8) ")" : "")
}

END { for (g = 1; g <= groups["all"]; g++) print_table(groups["all", g]) }
