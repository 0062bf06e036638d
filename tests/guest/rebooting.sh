# Runs in every boot of the guest with a disk, before the campaign's unit measures. The file `stage`
# says which campaign came last.
# shellcheck shell=dash

# A restart that this script asks for must not cut its last output short.
trap '' TERM
stty -F /dev/ttyS1 115200 raw
every_ending=${1:?} entries=/boot/loader/entries
stage=$(cat stage 2>/dev/null || echo none)
begin() { echo "$1" >stage; sync; }
is_measuring() { grep -q '"phase": "measuring"' /var/lib/xdpbench-campaign/state.json; }

campaign() {
  xdpbench kernels --reboot --yes --cmdline '' --cmdline hardened_usercopy=off \
    --path lo --engine mmsg --count 640 --settle 0 "$@"
}

traces() {
  cat /proc/cmdline /sys/kernel/kexec_loaded
  find /boot /etc/systemd -type f -exec md5sum {} + | sort
  find /etc/systemd /etc/kernel /var/lib/xdpbench-campaign ! -type d ! -name '*.json' 2>/dev/null | sort
}

# Prints the options that systemd gives a new kernel's entry.
install_kernel() {
  mkdir /boot/new
  # Busybox has no `install`, and only the entry matters.
  printf '#!/bin/sh\n' >/usr/local/bin/install
  chmod +x /usr/local/bin/install
  KERNEL_INSTALL_LAYOUT=bls KERNEL_INSTALL_BOOT_ROOT=/boot KERNEL_INSTALL_ENTRY_TOKEN=new \
    KERNEL_INSTALL_VERBOSE=0 /usr/lib/kernel/install.d/90-loaderentry.install add 1 /boot/new /script
  grep ^options $entries/new-1.conf
  rm -r /boot/new $entries/new-1.conf
}

# These refusals cannot be undone, so they come last.
end() {
  echo integrity >/sys/kernel/security/lockdown
  record lockdown campaign
  echo 1 >/proc/sys/kernel/kexec_load_disabled
  record disabled xdpbench mitigations --reboot --yes
  record last.traces traces
  stty -F /dev/ttyS1 raw # waits for the output to drain
  echo o >/proc/sysrq-trigger
  exit
}

if grep -q xdpbench-campaign /proc/cmdline; then
  case $stage in
    whole)
      # Until a boot has been measured, only the campaign's own files can have the command line.
      if [ ! -e readable.out ]; then
        record readable su nobody -c 'grep -rls hunter2 /var/lib/xdpbench-campaign /etc/kernel; true'
      fi
      if grep -q usercopy=off /proc/cmdline && [ ! -e progress.out ]; then
        record progress xdpbench mitigations --status
        record twice xdpbench mitigations --reboot --yes
        record updater systemctl show --property LoadState unattended-upgrades.service
        record installed install_kernel
        # Other tools ask no file.
        echo "options $(cat /proc/cmdline)" >$entries/copied.conf
        printf 'MZ\0%s\0' "$(cat /proc/cmdline)" >/boot/copied.efi
      fi
      ;;
    abort)
      { await is_measuring; record abort xdpbench mitigations --abort; } &
      ;;
    reset)
      { await is_measuring; echo b >/proc/sysrq-trigger; } &
      ;;
    entry)
      # To the unit, a second start is as a boot from an entry that has copied this boot's flags.
      { await is_measuring; systemctl restart --no-block xdpbench-campaign.service; } &
      ;;
  esac
  exit
fi

if [ "$stage" != none ]; then
  record "$stage.status" xdpbench mitigations --status
  record "$stage.json" xdpbench mitigations --status --json
  if [ "$stage" = whole ]; then
    record repaired cat $entries/copied.conf
    record copied xdpbench mitigations --reboot
    rm $entries/copied.conf /boot/copied.efi
  fi
  record "$stage.traces" traces
fi

case $stage in
  none)
    record traces traces
    record listing xdpbench mitigations
    record no_campaign xdpbench mitigations --status
    record no_terminal xdpbench mitigations --reboot --only hardened_usercopy --repeat 2 -t 0.01
    record no_root su nobody -c '/usr/local/bin/xdpbench mitigations --reboot --yes'
    record no_such xdpbench mitigations --reboot --yes --only tsa
    record no_kernel xdpbench kernels --reboot --yes 0.1 0.2
    record refused.traces traces
    begin whole
    record whole campaign --repeat 1 -o costs.json
    ;;
  whole)
    record saved cat costs.json
    [ "$every_ending" = true ] || end
    begin abort
    xdpbench mitigations --reboot --yes --only hardened_usercopy --settle 60
    ;;
  abort)
    begin reset
    xdpbench mitigations --reboot --yes --only hardened_usercopy --settle 60
    ;;
  reset)
    begin entry
    xdpbench mitigations --reboot --yes --only hardened_usercopy --settle 60
    ;;
  entry)
    # With neither a first process nor a root, the second boot panics.
    begin panic
    xdpbench kernels --reboot --yes --cmdline '' --cmdline rdinit=/absent \
      --path lo --engine mmsg --count 640 --settle 0
    ;;
  panic)
    end
    ;;
esac
