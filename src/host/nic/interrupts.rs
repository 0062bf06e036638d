//! A NIC's interrupts, and the CPU that serves each queue.

use super::device::Device;
use super::drivers::ZeroCopyCpu;
use crate::host::{entries, is_on, read};
use results::record::{BindMode, End};

/// The device's MSI interrupts, in order.
pub fn of(device: &Device) -> Vec<u32> {
    let names = entries(format!("/sys/bus/pci/devices/{}/msi_irqs", device.info.bus));
    let mut interrupts: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
    interrupts.sort_unstable();
    interrupts
}

/// Records the CPU on which the driver handles each AF_XDP worker's queues: always when receiving,
/// and in zero-copy when sending. With busy polling or threaded NAPI that is not the interrupt's
/// CPU, so nothing is recorded.
pub fn record_driver_cpus(end: &mut End, device: &Device, is_sending: bool) {
    let Some(setup) = &end.setup else { return };
    let threaded =
        format!("/sys/bus/pci/devices/{}/net/{}/threaded", device.info.bus, device.name());
    if setup.bind_mode.is_none()
        || (is_sending && setup.bind_mode != Some(BindMode::ZeroCopy))
        || setup.busy_poll == Some(true)
        || is_on(threaded)
    {
        return;
    }
    for worker in &mut end.workers {
        let cpu_of = |&queue: &u32| match is_sending {
            true if device.driver().zero_copy_cpu.value == ZeroCopyCpu::Worker => {
                Some(worker.cpu as u32)
            }
            true => sending_cpu(device, queue),
            false => receiving_cpu(device, queue),
        };
        let first = worker.queue.or(worker.queues.first().copied()).unwrap_or(0);
        let cpu = cpu_of(&first);
        worker.driver_cpu = cpu.filter(|_| worker.queues.iter().all(|queue| cpu_of(queue) == cpu));
    }
}

pub fn receiving_cpu(device: &Device, queue: u32) -> Option<u32> {
    cpu_of_queue(device, queue, ["rx", "input"])
}

/// Where the driver sends a zero-copy queue's frames. `None` also if that is the worker's own CPU.
pub fn sending_cpu(device: &Device, queue: u32) -> Option<u32> {
    match device.driver().zero_copy_cpu.value {
        ZeroCopyCpu::Worker => None,
        ZeroCopyCpu::QueueNumber => Some(queue),
        ZeroCopyCpu::Interrupt => cpu_of_queue(device, queue, ["tx", "output"]),
    }
}

fn cpu_of_queue(device: &Device, queue: u32, direction: [&str; 2]) -> Option<u32> {
    // /proc/irq/N has one subdirectory, named after the handler.
    let handler = |irq| {
        let folder = format!("/proc/irq/{irq}");
        let is_folder = |name: &String| std::path::Path::new(&folder).join(name).is_dir();
        Some((irq, entries(&folder).into_iter().find(is_folder)?))
    };
    let mut handlers: Vec<_> = of(device).into_iter().filter_map(handler).collect();
    handlers.retain(|(_, name)| name != device.name());
    let irq = choose(&handlers, queue, direction, device.driver().has_tx_irqs_first.value)?;
    read(format!("/proc/irq/{irq}/effective_affinity_list"))?.parse().ok()
}

/// Drivers end a handler's name with its queue's number, and perhaps with `@` and a bus address.
fn choose(
    handlers: &[(u32, String)],
    queue: u32,
    direction: [&str; 2],
    has_tx_irqs_first: bool,
) -> Option<u32> {
    let numbered = handlers.iter().filter_map(|(irq, name)| {
        let name = name.split('@').next()?.to_lowercase();
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number: u32 = name[stem.len()..].parse().ok()?;
        let names_direction = direction.iter().any(|word| stem.contains(word));
        // mlx5 also numbers its interrupts for asynchronous events, which serve no queue.
        (!stem.contains("async")).then_some((*irq, number, names_direction))
    });
    let first_number = if has_tx_irqs_first { numbered.clone().count() as u32 / 2 } else { 0 };
    let of_queue = numbered.filter(|&(_, number, _)| number == first_number + queue);
    of_queue.max_by_key(|&(.., names_direction)| names_direction).map(|(irq, ..)| irq)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The position among `names` of the interrupt that receives for queue 1.
    fn chosen(names: &str, has_tx_irqs_first: bool) -> Option<u32> {
        let handlers: Vec<_> = (0..).zip(names.split(' ').map(String::from)).collect();
        choose(&handlers, 1, ["rx", "input"], has_tx_irqs_first)
    }

    #[test]
    fn a_queues_interrupt_is_found_by_each_drivers_names() {
        assert_eq!(chosen("ice-eth1-TxRx-0 ice-eth1-TxRx-1 ice-eth1-TxRx-11", false), Some(1));
        assert_eq!(chosen("eth0-rx-0 eth0-rx-1 eth0-tx-0 eth0-tx-1", false), Some(1));
        assert_eq!(chosen("virtio1-config virtio1-input.1 virtio1-output.1", false), Some(1));
        assert_eq!(
            chosen(
                "mlx5_comp0@pci:0000:3b:00.1 mlx5_comp1@pci:0000:3b:00.1 mlx5_async1@pci",
                false
            ),
            Some(1)
        );
        assert_eq!(
            chosen(
                "gve-ntfy-blk0@pci gve-ntfy-blk1@pci gve-ntfy-blk2@pci gve-ntfy-blk3@pci gve-mgmnt@pci",
                true
            ),
            Some(3)
        );
        assert_eq!(chosen("eth0-TxRx-0", false), None);
    }
}
