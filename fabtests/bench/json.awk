# Turns the lines of figures.awk into JSON. Their words come from the benchmark itself, and need no escaping.
BEGIN { FS = "\t"; printf "[" }
{
  printf "%s\n  {\"group\": \"%s\", \"workload\": \"%s\", \"peer\": \"%s\", \"unit\": \"%s\", \"better\": \"%s\", ", (NR > 1 ? "," : ""), $1, $2, $3, $4, $5
  printf "\"median\": %s, \"least\": %s, \"greatest\": %s, \"runs\": %s}", $6, $7, $8, $9
}
END { print "\n]" }
