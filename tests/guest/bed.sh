# The functions that a test's script has, on top of the guest's own `monitor`.
# shellcheck shell=dash

# Only `emit` reaches standard output. The rest is shown if the test fails.
set -eu
exec 9>&1 >&2

emit() {
  # shellcheck disable=SC2046 # two sizes
  echo "${case_folder:-}$1 $2" $(stat -c %s "$1.out" "$1.err") >&9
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

# await COMMAND...: repeats it until it succeeds, and fails after a minute or more.
await() {
  local tries=600
  until "$@" >/dev/null 2>&1; do
    tries=$((tries - 1))
    [ $tries != 0 ] || { echo "never succeeded: $*" >&2; return 1; }
    sleep 0.1
  done
}

# await_from NAME COMMAND...: repeats it until it succeeds, and fails if NAME has ended first.
await_from() {
  local name="$1" pid
  shift
  read -r pid <"$name.pid"
  until "$@"; do
    [ -e "/proc/$pid" ] || "$@" || { cat "$name.err"; return 1; }
    sleep 0.1
  done
}

# await_output NAME PATTERN
await_output() { await_from "$1" grep -q "$2" "$1.out" "$1.err"; }

# run_case NAME: runs the function `script`, and records how and when it ended.
run_case() {
  local status
  case_folder=$1/
  mkdir "/tmp/$1"
  cd "/tmp/$1"
  # Not with `||`, under which the subshell would ignore `set -e`.
  set +e
  (set -e; script) >script.err 2>&1
  status=$?
  set -e
  # What a failed script left running would fail the next ones too.
  # shellcheck disable=SC2046 # one word for each
  [ $status = 0 ] || kill $(cat ./*.pid) || true
  cut -d' ' -f1 /proc/uptime >script.out
  emit script $status
}

# Every start of xdpbench that loads a program parses the kernel's BTF, which is slow to emulate and
# which only drop reasons need. So it is hidden, until `umount /sys/kernel/btf`.
hide_btf='mount -t tmpfs none /sys/kernel/btf'

# Makes the namespace `far`, with a process that holds its /sys. Neither end has IPv6.
make_far() {
  local no_ipv6='echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6'
  mkdir /opt
  mount -t tmpfs none /opt
  ip netns add far
  /usr/local/bin/ip netns exec far sh -c "$hide_btf; $no_ipv6; : >/run/far; exec sleep 1d" &
  export FAR_PID=$!
  eval "$hide_btf; $no_ipv6"
  await test -e /run/far
}

far_ip() { far /usr/local/bin/ip "$@"; }

# join NEAR FAR: makes two joined interfaces `eth0` here (10.10.10.16/24) and `eth0` in `far`
# (10.10.10.32/24), with carrier. An earlier pair is set aside.
join() {
  local aside=''
  [ ! -e /sys/class/net/eth0 ] || aside="link set eth0 down
link set eth0 name before_$1"
  ip -batch - <<END
$aside
link set $1 name eth0
link set $2 netns far
address add 10.10.10.16/24 dev eth0
link set eth0 up
END
  far_ip -batch - <<END
$aside
link set $2 name eth0
address add 10.10.10.32/24 dev eth0
link set eth0 up
link set lo up
END
  await_links
  add_neighbours eth0
}

# join_veth QUEUES
join_veth() {
  ip link add v0 numtxqueues "$1" numrxqueues "$1" type veth peer name v1 numtxqueues "$1" numrxqueues "$1"
  join v0 v1
}

# An earlier run's detaching may have reset them.
await_links() {
  await grep -qx up /sys/class/net/eth0/operstate
  await far grep -qx up /sys/class/net/eth0/operstate
}
