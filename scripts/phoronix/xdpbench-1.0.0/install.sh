#!/bin/sh
# Leaves ./xdpbench, which runs the installed xdpbench and logs its metric as a plain number.

program=$(command -v xdpbench)
echo $? >~/install-exit-status
[ -n "$program" ] || { echo "xdpbench is not on PATH: install it first" >&2; exit 1; }
ln -sf "$program" xdpbench-program

cat >xdpbench <<'END'
#!/bin/sh
./xdpbench-program "$@" --json >result.json 2>"$LOG_FILE"
status=$?
[ $status != 0 ] ||
  sed -n '/"metric": {/,/}/s/.*"value": \([0-9]*\).*/Packets received per second: \1/p' result.json >>"$LOG_FILE"
echo $status >~/test-exit-status
END
chmod +x xdpbench
