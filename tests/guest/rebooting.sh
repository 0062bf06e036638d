# Runs in every boot of the guest with a disk. The file `stage` says which campaign came last.
# shellcheck shell=dash

# A restart that this script asks for must not cut its last output short.
trap '' TERM
stty -F /dev/ttyS1 115200 raw
every_ending=${1:?}
stage=$(cat stage 2>/dev/null || echo none)
begin() { echo "$1" >stage; sync; }
is_measuring() { grep -q '"phase": "measuring"' /var/lib/xdpbench-campaign/state.json; }

traces() {
  cat /proc/cmdline /sys/kernel/kexec_loaded /sys/devices/system/cpu/vulnerabilities/meltdown
  find /boot /etc/systemd -type f -exec md5sum {} + | sort
  find /etc/systemd /var/lib/xdpbench-campaign ! -type d ! -name '*.json' 2>/dev/null | sort
}

# These refusals cannot be undone, so they come last.
end() {
  echo integrity >/sys/kernel/security/lockdown
  record lockdown xdpbench mitigations --reboot --yes -t 0.01
  echo 1 >/proc/sys/kernel/kexec_load_disabled
  record disabled xdpbench mitigations --reboot --yes
  record last.traces traces
  sleep 1
  echo o >/proc/sysrq-trigger
  exit
}

if grep -q xdpbench-campaign /proc/cmdline; then
  case $stage in
    whole)
      if grep -q nopti /proc/cmdline && [ ! -e progress.out ]; then
        record progress xdpbench mitigations --status
        record twice xdpbench mitigations --reboot --yes
      fi
      ;;
    abort)
      await is_measuring
      record abort xdpbench mitigations --abort
      ;;
    reset)
      await is_measuring
      echo b >/proc/sysrq-trigger
      ;;
  esac
  exit
fi

if [ "$stage" != none ]; then
  record "$stage.status" xdpbench mitigations --status
  record "$stage.json" xdpbench mitigations --status --json
  record "$stage.traces" traces
fi

case $stage in
  none)
    record traces traces
    record listing xdpbench mitigations
    record no_campaign xdpbench mitigations --status
    record no_terminal xdpbench mitigations --reboot --only pti -t 0.01
    record no_root su nobody -c '/usr/local/bin/xdpbench mitigations --reboot --yes'
    record no_such xdpbench mitigations --reboot --yes --only tsa
    record no_kernel xdpbench kernels --reboot --yes 0.1 0.2
    record refused.traces traces
    begin whole
    record whole xdpbench mitigations --reboot --yes --only pti --repeat 2 -t 0.2 --settle 1 -o bill.json
    ;;
  whole)
    record saved cat bill.json
    [ "$every_ending" = true ] || end
    begin abort
    xdpbench mitigations --reboot --yes --only pti --settle 60
    ;;
  abort)
    begin reset
    xdpbench mitigations --reboot --yes --only pti --settle 60
    ;;
  reset)
    # With neither a first process nor a root, the second boot panics.
    begin panic
    xdpbench kernels --reboot --yes --cmdline '' --cmdline rdinit=/absent \
      --path lo --engine mmsg --count 640 --settle 0
    ;;
  panic)
    end
    ;;
esac
