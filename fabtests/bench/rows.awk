# What table.awk knows of each kind of row: its title, and the row that it is compared with, if not with a peer.

function size_name(bytes) {
  if (bytes % 1048576 == 0) return bytes / 1048576 " MiB"
  return bytes % 1024 == 0 ? bytes / 1024 " KiB" : bytes " B"
}

function page_title(key, bytes, pool,    words) {
  words = size_name(bytes) " page from a " (key ~ /:shared/ ? "`MAP_SHARED` " : "") "pool of " pool
  if (key ~ /:nodesc/) words = words ", no desc"
  if (key ~ /:data/) words = words ", CQ data on each"
  return match(key, /:more[0-9]+/) ? words ", `FI_MORE` in " substr(key, RSTART + 5, RLENGTH - 5) "s" : words
}

function title(key,    counted, f) {
  if (key == "instructions") return "8 B message"
  counted = sub(/^(instructions|syscalls|packets|doorbells|ioctls|misses):/, "", key)
  split(key, f, ":")
  if (f[1] ~ /^(posted|unexpected|idle)$/) return "8 B message with " f[2] " " f[1] (f[1] == "idle" ? " peers" : "")
  if (f[1] ~ /^(inject|send)$/) return size_name(f[2]) " by `fi_t" f[1] "`, with an ignore bit"
  if (f[1] == "transport") return size_name(f[2]) " message, the transport's own"
  if (f[1] == "page") return page_title(key, f[2], f[3])
  if (f[1] == "gpupage") return size_name(f[2]) " page from a registered pool, `FI_MORE` in 64s"
  if (f[1] == "reversed") {
    return f[2] " receives matched last first" (key ~ /:unexpected/ ? ", messages first" : "") \
      (key ~ /:ignore/ ? ", with an ignore bit" : "")
  }
  if (f[1] ~ /^(put|get|fetchadd)$/) return "8 B " (f[1] == "fetchadd" ? "fetch-and-add" : f[1]) " and flush"
  if (f[1] ~ /^(written|flushed)$/) return size_name(f[2]) " write" (f[1] == "flushed" ? ", and a read behind it" : "")
  if (f[1] == "access") return (f[3] == "first" ? "First" : "Second") " access to each of " f[2] " regions"
  if (f[1] == "threads") return f[2] == 1 ? "One thread streams" : f[2] " threads stream on endpoints of one domain"
  if (f[1] == "paced") return "A send every 20 µs, while " (f[2] == "alone" ? "the same" : "another") " thread polls"
  if (f[1] == "burst") return "Bursts of " f[2] " with a message over 0.5 ms late"
  if (f[1] == "first") return "Open, connect and first message"
  if (f[1] == "overlap") return size_name(f[2]) " overlapped with computing"
  if (f[1] == "pingpong") return size_name(f[2]) " ping-pong, " (counted ? "per message" : "one way")
  return size_name(f[2]) " " f[1] (counted ? ", per message" : ", window " f[3])
}

function baseline(key) {
  if (key ~ /^instructions:(posted|unexpected|idle):/) return "instructions"
  if (key == "threads:2") return "threads:1"
  if (key == "paced:beside") return "paced:alone"
  if (key ~ /^access:/ && sub(/:first$/, ":second", key)) return key
  return key ~ /^reversed:/ && sub(/:ignore$/, "", key) ? key : ""
}
