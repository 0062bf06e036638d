# The functions that a test's script has, on top of the guest's own `monitor`.
# shellcheck shell=dash

# Only `emit` reaches standard output. The rest is shown if the test fails.
set -eu
exec 9>&1 >&2

emit() {
  echo "$1 $2 $(stat -c %s "$1.out") $(stat -c %s "$1.err")" >&9
  cat "$1.out" "$1.err" >&9
}

# record NAME COMMAND...: keeps its output, errors and exit status. It may fail.
record() {
  local name="$1" status=0
  shift
  "$@" >"$name.out" 2>"$name.err" || status=$?
  emit "$name" $status
}

# start NAME COMMAND...: `record` in the background. NAME.out and NAME.err can be watched meanwhile.
start() {
  local name="$1"
  shift
  # The child may not have opened them yet when the caller looks.
  : >"$name.out" 2>"$name.err"
  "$@" >"$name.out" 2>"$name.err" &
  echo $! >"$name.pid"
}

# finish NAME [SIGNAL]: waits for what `start` started, after sending it the signal if one is given.
finish() {
  local pid status=0
  read -r pid <"$1.pid"
  [ $# = 1 ] || kill "-$2" "$pid" || true
  wait "$pid" || status=$?
  emit "$1" $status
}

# await COMMAND...: repeats it until it succeeds, and fails after 30 s or more.
await() {
  local tries=600
  until "$@" >/dev/null 2>&1; do
    tries=$((tries - 1))
    [ $tries != 0 ] || { echo "never succeeded: $*" >&2; return 1; }
    sleep 0.05
  done
}

# join NEAR FAR: makes two joined interfaces `eth0` here and `eth0` in the namespace `far`.
join() {
  ip netns add far
  echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
  echo 1 >"/proc/sys/net/ipv6/conf/$1/disable_ipv6"
  far sh -c 'echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6'
  ip -batch - <<END
link set $1 name eth0
link set $2 netns far
address add 10.10.10.16/24 dev eth0
link set eth0 up
END
  ip -netns far -batch - <<END
link set $2 name eth0
address add 10.10.10.32/24 dev eth0
link set eth0 up
link set lo up
END
  await grep -qx up /sys/class/net/eth0/operstate
  await far grep -qx up /sys/class/net/eth0/operstate
}
