#!/bin/busybox sh
# The guest's first process. It tells the host `exit STATUS` or `failed REASON` on the control port.
# shellcheck shell=dash

/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/bin LD_LIBRARY_PATH=/lib HOME=/tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
# The host has seen the kernel start. From here on, only its errors are worth a slow serial port.
echo N >/sys/module/printk/parameters/ignore_loglevel

stdout=/dev/ttyS1 stderr=/dev/ttyS2 control=/dev/ttyS3
for port in $stdout $stderr $control; do stty -F "$port" 115200 raw -echo; done

# The host stops the machine when it hears this. Returning would be a panic.
conclude() {
  echo "$*" >$control
  while :; do sleep 60; done
}

must() {
  reason=$("$@" 2>&1) || conclude failed "$*: $reason"
}

while read -r module; do must insmod "/guest/modules/$module.ko"; done </guest/load-order
while read -r name mac; do must nameif "$name" "$mac"; done </guest/nics
must ip link set lo up

# Through pipes, so that programs do not take the serial ports for a user's terminal.
mkfifo /guest/stdout /guest/stderr
cat /guest/stdout >$stdout &
cat /guest/stderr >$stderr &

cd /tmp || exit
setsid sh /guest/shell </dev/null >/guest/stdout 2>/guest/stderr
status=$?

# What the script left running would hold the pipes open.
kill -KILL "-$(cat /guest/pid)" 2>/dev/null
wait
conclude exit $status
