# The shell that the caller's script runs in.
# shellcheck shell=dash

echo $$ >/guest/pid

# Busybox's shell prefers its own `ip` to one on PATH, but a function to both.
for program in /usr/local/bin/*; do
  [ -L "/bin/${program##*/}" ] && eval "${program##*/}() { $program \"\$@\"; }"
done
unset program

# The host answers in one line: an exit status, then the monitor's words with escapes.
monitor() (
  exec 3<>/dev/ttyS3
  echo "monitor $*" >&3
  read -r status reply <&3
  if [ "$status" = 0 ]; then printf %b "$reply"; else printf %b "$reply" >&2; fi
  exit "$status"
)

# shellcheck source=/dev/null
. /guest/script
