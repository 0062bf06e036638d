# Sending, receiving, and the kernel's own count of both. It comes after `bed.sh`.
# shellcheck shell=dash

# With each end's MAC address known to the other, the wire carries nothing but the test.
add_neighbours() {
  local near_mac far_mac
  near_mac=$(cat "/sys/class/net/$1/address")
  far_mac=$(far cat "/sys/class/net/$1/address")
  ip neighbour replace 10.10.10.32 lladdr "$far_mac" dev "$1"
  far_ip neighbour replace 10.10.10.16 lladdr "$near_mac" dev "$1"
}

# Frames that left eth0, frames that reached the far eth0, and datagrams that got as far as the
# far end's search for a socket, which takes good headers and checksums.
# shellcheck disable=SC2016 # awk's own fields
kernel_counts() {
  local far=/proc/$FAR_PID/net
  awk '
    $1 == "eth0:" { if (FILENAME == "/proc/1/net/dev") left = $11; else arrived = $3 }
    $1 == "Udp:" { valid = $3 }
    $1 == "Udp6NoPorts" { valid += $2 }
    END { print left + 0, arrived + 0, valid + 0 }' /proc/1/net/dev "$far/dev" "$far/snmp" "$far/snmp6"
}

# counting NAME COMMAND...: runs it, and records the kernel's counts before it and once they settle.
counting() {
  local name="$1" before after='' earlier=none
  shift
  before=$(kernel_counts)
  "$@"
  until [ "$after" = "$earlier" ]; do
    earlier=$after
    after=$(kernel_counts)
  done
  record "$name.kernel" echo "$before $after"
}

# send NAME FLAG...
send() {
  local name="$1"
  shift
  counting "$name" record "$name" xdpbench tx --to 10.10.10.32 --json "$@"
}

# listen NAME FLAG...: starts a receiver at the far end. `finish NAME TERM` ends it.
listen() {
  local name="$1"
  shift
  start "$name" far xdpbench rx --json -t 1000 "$@"
  await_output "$name" listening
}

# start_sending NAME FLAG...: returns once its packets are arriving.
start_sending() {
  local name="$1" before
  shift
  before=$(arrivals)
  start "$name" xdpbench tx --to 10.10.10.32 --json -t 1000 "$@"
  await_from "$name" has_passed $((before + 100))
}

arrivals() { cat "/proc/$FAR_PID/root/sys/class/net/eth0/statistics/rx_packets"; }
has_passed() { [ "$(arrivals)" -gt "$1" ]; }

# serve: starts a server with the default flags at the far end. `finish server TERM` ends it.
serve() {
  start server far xdpbench serve -t 1000
  await_output server listening
}

# ask NAME COMMAND FLAG...: runs a test with that server.
ask() {
  local name="$1" command="$2"
  shift 2
  record "$name" xdpbench "$command" --peer 10.10.10.32 --json "$@"
}

# tag: moves both addresses to `up0`, which is VLAN 7 on eth0. `untag` moves them back.
tag() {
  local make='link add link eth0 name up0 type vlan id 7'
  move_addresses 'address flush dev eth0' "$make" up0
}
untag() { move_addresses 'link delete up0' '' eth0; }

# move_addresses FIRST SECOND DEVICE: at both ends, two commands of `ip` and then the address.
move_addresses() {
  printf '%s\n' "$1" "$2" "address add 10.10.10.16/24 dev $3" "link set $3 up" | ip -batch -
  printf '%s\n' "$1" "$2" "address add 10.10.10.32/24 dev $3" "link set $3 up" | far_ip -batch -
  add_neighbours "$3"
}
