//! Many flows, as numbers: each is a combination of values from up to four ranges.

use std::net::{IpAddr, SocketAddr};

use super::frame::Ports;
use super::range::{AddressRange, PortRange, to_address, to_number};

pub const MAX_FLOWS: u32 = 1 << 24;
/// Flows are worked out this many at a time, in loops that the compiler vectorises.
pub const BLOCK_LEN: usize = 64;

/// For each [`Field`], how far each flow of a block is from the first of its range.
pub type Offsets = [[u32; BLOCK_LEN]; 4];

/// What was asked for. A field without a range keeps the path's value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FlowRanges {
    pub sources: Option<AddressRange>,
    pub destinations: Option<AddressRange>,
    pub source_ports: Option<PortRange>,
    pub destination_ports: Option<PortRange>,
    /// From 1 to [`Self::combinations`], and [`MAX_FLOWS`] at most.
    pub count: u32,
    /// Shuffles the order.
    pub seed: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Source,
    Destination,
    SourcePort,
    DestinationPort,
}

const FIELDS: [Field; 4] =
    [Field::Source, Field::Destination, Field::SourcePort, Field::DestinationPort];

/// A flow's number is written in mixed radix, with one digit for each field.
#[derive(Debug, Clone, Copy)]
pub struct Flows {
    pub count: u32,
    pub is_ipv4: bool,
    /// By [`Field`].
    firsts: [u128; 4],
    /// Each field and how many values it takes, from the one that changes fastest.
    digits: [(Field, u32); 4],
    shuffle: Option<Shuffle>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    /// By [`Field`].
    values: [u128; 4],
}

impl FlowRanges {
    fn lengths(&self) -> [u128; 4] {
        let addresses = [self.sources, self.destinations].map(|range| Some(range?.count()));
        let ports = [self.source_ports, self.destination_ports].map(|range| Some(range?.count()));
        [addresses[0], addresses[1], ports[0], ports[1]].map(|count| count.unwrap_or(1))
    }

    pub fn combinations(&self) -> u128 {
        self.lengths().into_iter().fold(1, u128::saturating_mul)
    }

    /// The flows that come back: the addresses are swapped, and the ports are not.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { sources: self.destinations, destinations: self.sources, ..self }
    }

    /// With fewer flows than combinations, the shorter ranges are used in full before the longer.
    pub fn between(&self, source: SocketAddr, destination: SocketAddr) -> Flows {
        let lengths = self.lengths();
        let mut by_length = FIELDS;
        by_length.sort_by_key(|&field| lengths[field as usize]);
        let mut left = self.count;
        let mut digits = by_length.map(|field| {
            let values = lengths[field as usize].min(left.into()) as u32;
            left = left.div_ceil(values);
            (field, values)
        });
        digits.sort_by_key(|&(field, values)| (u32::MAX - values, field as usize));
        let firsts = [
            to_number(self.sources.map_or(source.ip(), |range| range.first)),
            to_number(self.destinations.map_or(destination.ip(), |range| range.first)),
            self.source_ports.map_or(source.port(), |range| range.first).into(),
            self.destination_ports.map_or(destination.port(), |range| range.first).into(),
        ];
        let shuffle = self.seed.map(|seed| Shuffle::new(seed, self.count));
        Flows { count: self.count, is_ipv4: destination.is_ipv4(), firsts, digits, shuffle }
    }
}

impl Flows {
    pub fn first(&self) -> Flow {
        Flow { values: self.firsts }
    }

    /// The block from `position` on, in the order of sending. Fields with one value are left as they are.
    #[inline(always)]
    pub fn fill(&self, position: u32, offsets: &mut Offsets) {
        let mut numbers: [u32; BLOCK_LEN] = std::array::from_fn(|index| position + index as u32);
        if position + BLOCK_LEN as u32 > self.count {
            numbers = numbers.map(|number| number % self.count);
        }
        if let Some(shuffle) = self.shuffle {
            shuffle.apply_to_block(&mut numbers, self.count);
        }
        for &(field, radix) in self.digits.iter().take_while(|&&(_, radix)| radix > 1) {
            // Exact below 2²⁴ (Granlund and Montgomery, 1994). There is no vector division.
            let shift = MAX_FLOWS.ilog2() + radix.next_power_of_two().ilog2();
            let inverse = ((1_u64 << shift) / u64::from(radix)) as u32 + 1;
            for (number, offset) in numbers.iter_mut().zip(&mut offsets[field as usize]) {
                let quotient = ((u64::from(*number) * u64::from(inverse)) >> shift) as u32;
                *offset = *number - quotient * radix;
                *number = quotient;
            }
        }
    }

    /// The flow at `position`, worked out alone.
    pub fn at(&self, position: u32) -> Flow {
        self.numbered(self.shuffle.map_or(position, |shuffle| shuffle.apply(position, self.count)))
    }

    /// One flow to each destination address.
    pub fn one_per_destination(&self) -> impl Iterator<Item = Flow> {
        let place = self.digits.iter().position(|&(field, _)| field == Field::Destination);
        let (faster, rest) = self.digits.split_at(place.unwrap_or(0));
        let stride: usize = faster.iter().map(|&(_, values)| values as usize).product();
        (0..self.count).step_by(stride).take(rest[0].1 as usize).map(|number| self.numbered(number))
    }

    fn numbered(&self, mut number: u32) -> Flow {
        let mut values = self.firsts;
        for (field, radix) in self.digits {
            values[field as usize] += u128::from(number % radix);
            number /= radix;
        }
        Flow { values }
    }
}

impl Flow {
    #[inline]
    pub fn get(&self, field: Field) -> u128 {
        self.values[field as usize]
    }

    #[inline]
    pub fn ports(&self) -> Ports {
        Ports {
            source: self.get(Field::SourcePort) as u16,
            destination: self.get(Field::DestinationPort) as u16,
        }
    }

    /// The source and the destination.
    pub fn addresses(&self, is_ipv4: bool) -> [IpAddr; 2] {
        [Field::Source, Field::Destination].map(|field| to_address(self.get(field), is_ipv4))
    }
}

/// A permutation that needs no table. Each round maps the numbers of so many bits one to one.
#[derive(Debug, Clone, Copy)]
struct Shuffle {
    keys: [u32; 3],
    mask: u32,
    shift: u32,
}

impl Shuffle {
    fn new(seed: u64, count: u32) -> Self {
        // Not a library's generator, whose numbers may change with its version.
        let key = |round: u64| {
            let mixed = (seed ^ seed >> 32 ^ round << 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            (mixed >> 32) as u32
        };
        let size = count.next_power_of_two();
        Self { keys: [1, 2, 3].map(key), mask: size - 1, shift: size.ilog2().div_ceil(2).max(1) }
    }

    #[inline(always)]
    fn map(self, number: u32) -> u32 {
        self.keys.into_iter().fold(number, |number, key| {
            let number = number.wrapping_add(key).wrapping_mul(0x85EB_CA6B) & self.mask;
            number ^ number >> self.shift
        })
    }

    /// A result of `count` or more is mapped again, which keeps it a permutation.
    #[inline(always)]
    fn apply(self, number: u32, count: u32) -> u32 {
        let mut number = self.map(number);
        while number >= count {
            number = self.map(number);
        }
        number
    }

    /// As [`Self::apply`], with the first mapping of all numbers in one loop.
    #[inline(always)]
    fn apply_to_block(self, numbers: &mut [u32; BLOCK_LEN], count: u32) {
        numbers.iter_mut().for_each(|number| *number = self.map(*number));
        for half in numbers.as_chunks_mut::<32>().0 {
            let bit = |(index, &number): (usize, &u32)| u32::from(number >= count) << index;
            let mut outside = half.iter().enumerate().map(bit).fold(0, |all, bit| all | bit);
            while outside != 0 {
                let number = &mut half[outside.trailing_zeros() as usize];
                *number = self.apply(*number, count);
                outside &= outside - 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn flows(sources: &str, destinations: &str, count: u32, seed: Option<u64>) -> Flows {
        let ranges = FlowRanges {
            sources: sources.parse().ok(),
            destinations: destinations.parse().ok(),
            count,
            seed,
            ..FlowRanges::default()
        };
        ranges.between("10.0.0.1:9".parse().unwrap(), "10.0.0.2:7".parse().unwrap())
    }

    fn all(flows: &Flows) -> Vec<Flow> {
        (0..flows.count).map(|position| flows.at(position)).collect()
    }

    #[test]
    fn the_shorter_range_is_used_in_full_before_the_longer() {
        let flows = flows("10.0.0.0/8", "192.168.0.0/28", 1600, None);
        let distinct =
            |field| BTreeSet::from_iter(all(&flows).iter().map(|flow| flow.get(field))).len();
        assert_eq!(FIELDS.map(distinct), [100, 16, 1, 1]);
        assert_eq!(
            flows.at(101).addresses(true).map(|ip| ip.to_string()),
            ["10.0.0.1", "192.168.0.1"]
        );
    }

    #[test]
    fn each_seed_has_an_order_of_its_own() {
        let order = |seed| all(&flows("10.0.0.0/8", "", 1000, seed));
        assert_eq!(order(Some(1)), order(Some(1)));
        for other in [None, Some(0), Some(2)] {
            let alike = order(Some(1)).into_iter().zip(order(other)).filter(|(a, b)| a == b);
            assert!(alike.count() < 10);
        }
    }

    proptest! {
        #[test]
        fn the_flows_are_distinct_and_a_seed_changes_only_their_order(
            sources in 1..40_u32, destinations in 1..40_u32, share in 0.0..1.0, seed: u64,
        ) {
            let count = 1 + (share * f64::from(sources * destinations)) as u32;
            let ranges = [format!("10.1.0.1-10.1.0.{sources}"), format!("10.2.0.1-10.2.0.{destinations}")];
            let plain = flows(&ranges[0], &ranges[1], count, None);
            let set = BTreeSet::from_iter(all(&plain));
            prop_assert_eq!(set.len(), count as usize);
            prop_assert_eq!(&set, &BTreeSet::from_iter(all(&flows(&ranges[0], &ranges[1], count, Some(seed)))));
            for flow in &set {
                for (range, address) in ranges.iter().zip(flow.addresses(true)) {
                    prop_assert!(range.parse::<AddressRange>().unwrap().contains(address));
                }
            }
            let destination = |flow: Flow| flow.get(Field::Destination);
            let used = BTreeSet::from_iter(set.iter().copied().map(destination));
            prop_assert!(plain.one_per_destination().map(destination).eq(used));
        }
    }
}
