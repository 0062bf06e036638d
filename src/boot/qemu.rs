//! The QEMU process: building its arguments, starting it, and waiting for the guest's outcome.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::guest::{Acceleration, Boot, Guest, Outcome};
use super::silence::Silence;
use super::{initramfs, monitor, tools};
use results::error::{Context, Error, Result};

// Files in the folder that QEMU runs in. Bare names need no escaping in its options.
const KERNEL: &str = "kernel";
const INITRAMFS: &str = "initramfs";
const CONSOLE: &str = "console";
const STDOUT: &str = "stdout";
const STDERR: &str = "stderr";
const MONITOR: &str = "monitor";
const QEMU_LOG: &str = "qemu.log";

/// With `earlycon` and `ignore_loglevel`, a kernel prints as soon as it starts. With `-no-reboot`,
/// `panic=-1` ends QEMU at a panic. The last two skip self-tests that are slow, or that fail on a
/// busy host.
const BOOT_FLAGS: &str =
    "ignore_loglevel quiet panic=-1 oops=panic cryptomgr.notests no_timer_check";

/// How long a signal may go unnoticed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Guest<'_> {
    /// Boots, runs `script` as root in busybox's shell, and stops the machine. Its `cancel`
    /// stops it early, with an error.
    ///
    /// In the script, `monitor COMMAND` returns once QEMU's monitor has run COMMAND, such as
    /// `set_link nic0 off` or `device_del nic1`.
    pub fn run(&self, script: &str) -> Result<Boot> {
        let folder = tempfile::tempdir().context("making a folder for the guest")?;
        let (folder, image) = (folder.path(), &self.kernel.image);
        let initramfs = initramfs::build(self, script)?;
        let mut command = command(self)?;
        for (name, contents) in [(KERNEL, &image.bootable), (INITRAMFS, &initramfs)] {
            fs::write(folder.join(name), contents)
                .context(format!("writing the guest's {name}"))?;
        }
        let unpacks_slowly = image.is_packed && self.acceleration != Acceleration::Kvm;
        let silence = Silence::new(if unpacks_slowly { image.bootable.len() } else { 0 });
        let outcome = Qemu::start(&mut command, folder)?.await_outcome(self, silence)?;

        let read = |name| fs::read(folder.join(name)).unwrap_or_default();
        let console = String::from_utf8_lossy(&read(CONSOLE)).replace('\r', "");
        // A kernel that panics early cannot reset the machine.
        let stuck_in_panic = outcome == Outcome::Hung && console.contains("Kernel panic");
        let outcome = if stuck_in_panic { Outcome::Panicked } else { outcome };
        Ok(Boot { outcome, stdout: read(STDOUT), stderr: read(STDERR), console })
    }
}

fn command(guest: &Guest) -> Result<Command> {
    let mut command = killed_with_parent(&locate(guest)?);
    let (accelerator, cpu, clock_flags) = processor(guest)?;
    command.args("-nodefaults -no-user-config -no-reboot -display none".split(' '));
    let (board, console) = board(guest.kernel.is_arm64());
    command.args(board.split_whitespace());
    command.arg("-accel").args(accelerator.split(' ')).args(["-cpu", &cpu]);
    command.args(["-smp", &guest.cpus.to_string(), "-m", &guest.memory_mib.to_string()]);
    command.args(["-kernel", KERNEL, "-initrd", INITRAMFS]);
    command.args(["-append", &format!("{console} {BOOT_FLAGS} {clock_flags} {}", guest.cmdline)]);
    command.args(["-qmp", &format!("unix:{MONITOR},server=on,wait=off")]);

    let file = |name| format!("file,path={name}");
    let backends = [file(CONSOLE), file(STDOUT), file(STDERR), "stdio,signal=off".to_owned()];
    for (index, backend) in backends.iter().enumerate() {
        command.args(["-chardev", &format!("{backend},id=tty{index}")]);
    }
    // Each NIC gets its own PCIe root port, which igb and hot unplugging both need.
    for (index, (model, name, mac)) in guest.nics().enumerate() {
        let (device, _) = model.device_and_drivers();
        let nic =
            format!("{device},id={name},mac={mac},bus=slot{index},netdev=wire{index},romfile=");
        command.args(["-netdev", &format!("hubport,id=wire{index},hubid={}", index / 2)]);
        command.args(["-device", &format!("pcie-root-port,id=slot{index},chassis={}", index + 1)]);
        command.args(["-device", &nic]);
    }
    Ok(command)
}

/// QEMU's arguments for a machine whose ttyS1 to ttyS3 are `tty1` to `tty3`, and the boot flags
/// that make `tty0` its console.
fn board(is_arm64: bool) -> (&'static str, &'static str) {
    if is_arm64 {
        let arguments = "-machine virt,gic-version=3 -serial chardev:tty0
            -device pci-serial-4x,chardev2=tty1,chardev3=tty2,chardev4=tty3";
        return (arguments, "console=ttyAMA0 earlycon");
    }
    // By default the four ports would share two interrupt lines, and lose edges.
    let arguments = "-machine q35,sata=off,smbus=off,i8042=off
        -device isa-serial,chardev=tty0,index=0,irq=4 -device isa-serial,chardev=tty1,index=1,irq=3
        -device isa-serial,chardev=tty2,index=2,irq=5 -device isa-serial,chardev=tty3,index=3,irq=7";
    (arguments, "console=ttyS0 earlycon=uart8250,io,0x3f8")
}

fn locate(guest: &Guest) -> Result<PathBuf> {
    let chosen = guest.qemu.clone().or_else(|| env::var_os("XDPBENCH_QEMU").map(PathBuf::from));
    let program = chosen.unwrap_or_else(|| "qemu-system-x86_64".into());
    tools::find(&program).ok_or_else(|| {
        Error::new(format!("{} was not found", program.display()))
            .remedy("install QEMU (Debian: qemu-system-x86), or set XDPBENCH_QEMU to its path")
    })
}

/// A command that the kernel kills when this process dies, even by SIGKILL. Without setpriv, it is
/// an ordinary command.
fn killed_with_parent(program: &Path) -> Command {
    let through_setpriv = |program: &Path| {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(program);
        command
    };
    let works = tools::stdout(&mut through_setpriv(Path::new("true"))).is_ok();
    if works { through_setpriv(program) } else { Command::new(program) }
}

/// What follows QEMU's `-accel` and its `-cpu`, and the boot flags that go with them.
fn processor(guest: &Guest) -> Result<(&'static str, String, &'static str)> {
    let model = |default| guest.cpu_model.as_deref().unwrap_or(default);
    // Five-level paging is slow to emulate, and with ERMS or FSRM memcpy goes a byte at a time.
    let emulated = format!("{},la57=off,erms=off,fsrm=off", model("max"));
    match guest.acceleration {
        _ if guest.kernel.is_arm64() => Ok(("tcg", model("neoverse-n1").into(), "")),
        Acceleration::Kvm => Acceleration::check_kvm().map(|()| ("kvm", model("host").into(), "")),
        // The kernel's watchdog may otherwise replace an emulated TSC with a much slower clock.
        Acceleration::Emulated => Ok(("tcg", emulated, "tsc=reliable")),
        // The TSC ticks once per instruction, and `tsc_early_khz` skips its calibration. With
        // `noirqtime`, softirq time is charged to the running thread in every kernel configuration.
        Acceleration::CountInstructions => Ok((
            "tcg -icount shift=0,sleep=off",
            emulated,
            "tsc=reliable tsc=noirqtime tsc_early_khz=1000000",
        )),
    }
}

/// A running QEMU, whose standard input and output are the guest's control port.
struct Qemu<'a> {
    child: Child,
    requests: Receiver<String>,
    folder: &'a Path,
}

impl<'a> Qemu<'a> {
    fn start(command: &mut Command, folder: &'a Path) -> Result<Self> {
        let log = File::create(folder.join(QEMU_LOG)).context("making QEMU's log")?;
        command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
        let (sender, requests) = mpsc::channel();
        let mut qemu = Self { child: command.spawn().context("starting QEMU")?, requests, folder };
        if let Some(port) = qemu.child.stdout.take() {
            let mut lines = BufReader::new(port).lines().map_while(Result::ok);
            thread::Builder::new()
                .spawn(move || lines.try_for_each(|line| sender.send(line)))
                .context("starting a thread to listen to the guest")?;
        }
        Ok(qemu)
    }

    fn await_outcome(mut self, guest: &Guest, mut silence: Silence) -> Result<Outcome> {
        let started = Instant::now();
        while let Some(left) = guest.deadline.checked_sub(started.elapsed()) {
            if guest.cancel.is_requested() {
                return Err(Error::new("a signal stopped the guest"));
            }
            let request = match self.requests.recv_timeout(left.min(POLL_INTERVAL)) {
                Ok(request) => request,
                Err(RecvTimeoutError::Timeout) => {
                    if !self.has_printed() && silence.is_too_long(self.child.id(), POLL_INTERVAL) {
                        return Ok(Outcome::Silent);
                    }
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => return self.outcome_after_close(),
            };
            match request.split_once(' ') {
                Some(("monitor", command)) => self.serve_monitor(command),
                Some(("exit", status)) => {
                    return status.parse().map(Outcome::Exited).context("the guest's exit status");
                }
                Some(("failed", reason)) => {
                    return Err(Error::new(format!("setting up the guest: {reason}"))
                        .remedy("check that the kernel's configuration and modules support this"));
                }
                _ => return Err(Error::new(format!("the guest's control port said {request:?}"))),
            }
        }
        Ok(Outcome::Hung)
    }

    fn has_printed(&self) -> bool {
        let size = |name| fs::metadata(self.folder.join(name)).map_or(0, |file| file.len());
        [CONSOLE, STDOUT, STDERR].into_iter().any(|name| size(name) > 0)
    }

    fn serve_monitor(&mut self, command: &str) {
        let (status, text) = match monitor::run(&self.folder.join(MONITOR), command) {
            Ok(text) => (0, text),
            Err(text) => (1, text),
        };
        let line = format!("{status} {}\n", text.replace('\\', r"\\").replace('\n', r"\n"));
        if let Some(port) = &mut self.child.stdin {
            // This fails only if QEMU has gone, which the next read reports.
            let _ = port.write_all(line.as_bytes());
        }
    }

    /// The control port closed without an exit status: either the guest panicked, or QEMU failed.
    fn outcome_after_close(&mut self) -> Result<Outcome> {
        let status = self.child.wait().context("waiting for QEMU")?;
        let log = fs::read_to_string(self.folder.join(QEMU_LOG)).unwrap_or_default();
        if status.success() && !log.contains("terminating on signal") {
            return Ok(Outcome::Panicked);
        }
        let errors: Vec<_> = log.lines().filter(|line| !line.contains("warning:")).collect();
        let error = Error::new(format!("QEMU stopped ({status}): {}", errors.join(" ")));
        Err(if log.contains("not a valid device model") {
            error.remedy("set XDPBENCH_QEMU to QEMU 8.0 or later")
        } else if log.contains("unable to find CPU model") {
            error.remedy("`qemu-system-x86_64 -cpu help` lists the models")
        } else if log.to_lowercase().contains("kvm") {
            error.remedy("use emulation")
        } else {
            error
        })
    }
}

impl Drop for Qemu<'_> {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
