# Draws the lines of figures.awk that have the given `group` and `kind` of workload against size, as SVG.
BEGIN { FS = "\t"; split("#c0392b #2471a3 #1e8449 #7d3c98 #707070", colours, " "); left = 60; right = 590; top = 35; bottom = 300 }

function log10(value) { return log(value) / log(10) }
function floor(value) { return value < int(value) ? int(value) - 1 : int(value) }
function x_of(bytes) { return left + log(bytes) / log(2) / 22 * (right - left) }
function y_of(value) { return bottom - (log10(value) - low) / (high - low) * (bottom - top) }
function label(x, y, anchor, text, colour) { printf "<text x='%.0f' y='%.0f' text-anchor='%s' fill='%s'>%s</text>\n", x, y, anchor, colour ? colour : "#222", text }
function rule(x1, y1, x2, y2, colour) { printf "<path d='M%.1f %.1fL%.1f %.1f' stroke='%s'/>\n", x1, y1, x2, y2, colour }

$1 == group && split($2, field, ":") && field[1] == kind && $3 !~ /^(perftest|bare)$/ {
  if (!($3 in points)) peers[++peer_count] = $3
  n = ++points[$3]
  size[$3, n] = field[2]; median[$3, n] = $6; least[$3, n] = $7; greatest[$3, n] = $8
  unit = $4
  if (low == "" || floor(log10($7)) < low) low = floor(log10($7))
  if (high == "" || floor(log10($8)) + 1 > high) high = floor(log10($8)) + 1
}

END {
  print "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 700 335' font-family='sans-serif' font-size='12'>"
  print "<rect width='700' height='335' fill='white'/>"
  label(left, 20, "start", group ": " (kind == "pingpong" ? "latency" : "bandwidth") " in " unit ", with the least and greatest run")
  for (power = low; power <= high; power++) { rule(left, y_of(10 ^ power), right, y_of(10 ^ power), "#ddd"); label(left - 6, y_of(10 ^ power) + 4, "end", 10 ^ power) }
  for (power = 0; power <= 22; power += 2) label(x_of(2 ^ power), bottom + 18, "middle", 2 ^ (power % 10) (power < 10 ? " B" : power < 20 ? "K" : "M"))
  for (p = 1; p <= peer_count; p++) {
    peer = peers[p]; path = ""
    for (n = 1; n <= points[peer]; n++) {
      x = x_of(size[peer, n]) + 2 * p - 4
      path = path sprintf(" %.1f,%.1f", x, y_of(median[peer, n]))
      rule(x, y_of(least[peer, n]), x, y_of(greatest[peer, n]), colours[p])
    }
    printf "<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>\n", path, colours[p]
    label(right + 20, top + 18 * p, "start", peer, colours[p])
  }
  print "</svg>"
}
