# Reads cmocka's output, and prints "OK|FAILED|XFAIL|SKIPPED|UNFINISHED name" for each case that began. After a tab
# follows what the case gave as "skipped: reason".
# A case's own lines go to a file whose name begins with $prefix.

function finish(outcome) {
  print outcome, name "\t" reason
  close(file)
  name = reason = ""
}

match($0, /\[ RUN      \] /) {
  begun = substr($0, RSTART + RLENGTH)
  if (name != "") finish("UNFINISHED")
  name = file = begun
  gsub(/[^A-Za-z0-9.,=-]/, "_", file)
  file = ENVIRON["prefix"] file ".log"
}

name != "" {
  print >>file
  if (sub(/^skipped: /, "")) reason = $0
  if (index($0, "[       OK ] " name)) finish("OK")
  else if (index($0, "[  FAILED  ] " name) || index($0, "[  ERROR   ] " name)) finish("FAILED")
  else if (index($0, "[  SKIPPED ] " name)) finish("SKIPPED")
  else if (index($0, "[  XFAIL   ] " name)) finish("XFAIL")
}

END {
  if (name != "") finish("UNFINISHED")
}
