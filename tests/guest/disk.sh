#!/usr/bin/env bash
# disk.sh SYSTEMD KERNEL XDPBENCH: makes `disk`, `kernel` and `initramfs` in the current folder, for
# a guest that systemd starts. Each of its boots runs `script`, from the current folder.
set -euo pipefail
systemd=$1 kernel=$2 xdpbench=$3
PATH=$PATH:/usr/sbin:/sbin
release=$(basename "$kernel"/lib/modules/*)

mkdir -p early/{dev,new,modules}
cp "$(command -v busybox)" early/
modules=(virtio_blk crc16 crc32c_generic mbcache jbd2 ext4 veth)
for module in "${modules[@]}"; do
  find "$kernel/lib/modules" -name "$module.ko.xz" -exec cp {} early/modules/ ';'
done
xz -d early/modules/*
cat >early/init <<END
#!/busybox sh
/busybox mount -t devtmpfs none /dev
for module in ${modules[*]}; do /busybox insmod /modules/\$module.ko; done
/busybox mount -t ext4 /dev/vda /new
exec /busybox switch_root /new /lib/systemd/systemd
END
chmod +x early/init
(cd early && find . | busybox cpio -o -H newc -R 0:0 >../initramfs 2>/dev/null)
cp "$kernel/boot/vmlinuz-$release" kernel

cp -a "$systemd" root
units=root/etc/systemd/system
mkdir -p root/{boot/loader/entries,dev,proc,run,sys,tmp,root,var/tmp,usr/local/bin,"lib/modules/$release"} $units/multi-user.target.wants
cp "$kernel/boot/config-$release" root/boot/
# As links, which the search for copied flags skips. It is slow to emulate.
cp kernel initramfs root/
ln -s /kernel "root/boot/vmlinuz-$release"
ln -s /initramfs "root/boot/initrd.img-$release"
cp script root/
strip -o root/usr/local/bin/xdpbench "$xdpbench"
cp early/busybox root/bin/
for applet in $(busybox --list); do [[ -e root/bin/$applet ]] || ln -s busybox "root/bin/$applet"; done
printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/sh >root/etc/passwd
echo root:x:0: >root/etc/group
echo 00000000000040008000000000000001 >root/etc/machine-id
# These only slow an emulated boot.
for unit in getty-static ldconfig systemd-{logind,sysusers,journal-catalog-update,random-seed,pcrphase}; do
  ln -s /dev/null "$units/$unit.service"
done
ln -s /dev/null $units/getty.target

# Stands in for a distribution's automatic updates.
printf '%s\n' '[Service]' 'ExecStart=/bin/true' >$units/unattended-upgrades.service

cat >$units/script.service <<'END'
[Unit]
After=multi-user.target xdpbench-campaign-end.service
Before=xdpbench-campaign.service
FailureAction=poweroff-immediate

[Service]
Type=oneshot
WorkingDirectory=/root
KillMode=process
# Parsing the kernel's BTF is slow to emulate, and only drop reasons need it.
ExecStartPre=/bin/sh -c 'mount -t tmpfs none /sys/kernel/btf'
ExecStart=/bin/sh /script
StandardOutput=file:/dev/ttyS1
StandardError=file:/dev/ttyS0
END
ln -s ../script.service $units/multi-user.target.wants/
unshare --map-root-user mke2fs -q -t ext4 -d root disk 400M >/dev/null
