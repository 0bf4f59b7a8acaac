# Reads the figures and then the bounds, and fails if a figure is missing or above its bound.
FNR == NR { figure[$1, $2, $3] = $6; next }
/^#/ { next }
{
  if (!(($1, $2, "xfer") in figure) || ($3 != "-" && !(($1, $2, $3) in figure))) {
    printf "%s %s was not measured\n", $1, $2
    failed = 1
    next
  }
  found = figure[$1, $2, "xfer"] / ($3 == "-" ? 1 : figure[$1, $2, $3])
  if (found > $4) {
    printf "%s %s is %.3f%s, above its bound of %s\n", $1, $2, found, $3 == "-" ? "" : " of " $3 "'s", $4
    failed = 1
  }
}
END { exit failed }
