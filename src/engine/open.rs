//! Opens the engine that was named, or else the fastest that works.

use super::kind::{Capabilities, Engine};
use super::opened::{EngineInfo, OpenEngine};
use super::spec::{OpenSpec, SendSpec};
use super::{socket, xdp};
use crate::host::net::bypass::{Bypassed, Side};
use crate::host::nic::device::Device;
use crate::host::nic::drivers::{Driver, ZeroCopyRule};
use crate::host::nic::tuning;
use crate::sys::xsk::Mode;
use results::error::{Error, Result};
use results::record::{NoteCode, Refusal};

/// `None` is `auto`, which records why it did not take a faster engine. A named engine never falls
/// back, and bypasses whatever is in its way.
pub fn open(requested: Option<Engine>, spec: &OpenSpec<'_>) -> Result<OpenEngine> {
    // One attach serves all attempts.
    let _keep = spec.network.attachments.keep();
    if let Some(engine) = requested {
        return open_engine(engine, false, spec).map_err(|error| Error {
            cause: format!("{engine} is unavailable: {}", error.cause),
            ..error
        });
    }
    let mut refused = Vec::new();
    for engine in Engine::AUTO {
        let mut opened = match open_engine(engine, true, spec) {
            Ok(opened) => opened,
            Err(error) => {
                refused.push((engine, error));
                continue;
            }
        };
        if !refused.is_empty() {
            let message = format!("auto chose {engine}. {}", reasons(&refused));
            opened.info.note(NoteCode::EngineFallback, message);
        }
        for (engine, error) in refused {
            let refusal = Refusal { engine: engine.to_string(), reason: error.to_string() };
            opened.info.setup.refused.push(refusal);
        }
        return Ok(opened);
    }
    Err(Error::new(format!("no engine works here. {}", reasons(&refused))))
}

fn open_engine(engine: Engine, is_auto: bool, spec: &OpenSpec<'_>) -> Result<OpenEngine> {
    check_capabilities(engine, spec)?;
    let bypassed = if engine.uses_stack() { Bypassed::default() } else { bypassed(spec)? };
    let duplicates = duplicating_driver(engine, spec)?;
    if is_auto {
        check_bypassed(&bypassed, spec)?;
        duplicates.map_or(Ok(()), |driver| Err(would_duplicate(driver)))?;
    }
    let mut opened = OpenEngine::new(engine);
    spec.network.enter(|| match engine {
        Engine::Send | Engine::Mmsg | Engine::Gso => socket::open(spec, &mut opened),
        Engine::XdpCopy => xdp::open(spec, Mode::Copy, &mut opened),
        Engine::XdpZerocopy => xdp::open(spec, Mode::ZeroCopy, &mut opened),
        Engine::XdpLive => xdp::live::open(spec, &mut opened),
        Engine::XdpCount => xdp::count::open(spec, &mut opened),
    })?;

    let info = &mut opened.info;
    let names: Vec<_> = match &info.tx_device {
        Some(device) => vec![device.name()],
        None => info.rx_devices.iter().map(Device::name).collect(),
    };
    info.setup.iface = (!names.is_empty()).then(|| names.join(","));
    if let Some(send) = &spec.send {
        info.setup.source = Some(send.path.source.to_string());
        info.setup.destination = Some(send.path.destination.to_string());
        info.setup.destination_mac = send.path.next_hop.map(|mac| mac.to_string());
    }
    let all = Vec::from_iter(bypassed.tc.clone().into_iter().chain(bypassed.firewall_in_words()));
    if !all.is_empty() {
        info.note(NoteCode::Bypassed, format!("{engine} bypasses {}", all.join(" and ")));
    }
    info.setup.may_duplicate = duplicates.map(|_| true);
    for advice in tuning_advice(spec, info) {
        info.note(NoteCode::NicSetting, advice);
    }
    info.setup.attach_mode = info.attach_mode.clone();
    info.setup.bypassed_tc = bypassed.tc;
    info.setup.bypassed_firewall = bypassed.firewall.map(Into::into);
    Ok(opened)
}

/// The driver that would deliver some of the receiver's packets twice, in place of others.
fn duplicating_driver(engine: Engine, spec: &OpenSpec<'_>) -> Result<Option<&'static str>> {
    let upper = spec.receive.as_ref().and_then(|receive| receive.listen.device.as_ref());
    let Some(upper) = upper.filter(|_| engine == Engine::XdpZerocopy) else { return Ok(None) };
    let mut drivers =
        spec.network.lower_devices(upper)?.devices.into_iter().map(|nic| nic.driver());
    let repeats =
        |driver: &&Driver| driver.zero_copy_rule.value == Some(ZeroCopyRule::RepeatsBuffers);
    Ok(drivers.find(repeats).map(|driver| driver.name))
}

/// Why a zero-copy receiver that the user did not name is left out.
pub fn would_duplicate(driver: &str) -> Error {
    Error::new(format!("{driver} delivers buffers twice to a receiver that falls behind"))
        .remedy("to use it all the same, name the engine")
}

fn tuning_advice(spec: &OpenSpec<'_>, info: &EngineInfo) -> Vec<Error> {
    let has_no_skb = matches!(info.engine, Engine::XdpZerocopy | Engine::XdpLive);
    let sending = spec.send.as_ref().zip(info.tx_device.as_ref()).filter(|_| has_no_skb);
    let sending =
        sending.and_then(|(send, device)| tuning::for_sending(device, send.workers.len()));
    let receiving = info.rx_devices.iter().filter(|_| !info.engine.uses_stack()).flat_map(|nic| {
        let split = tuning::header_split(nic).filter(|_| !has_no_skb);
        tuning::deferral(nic, spec.options.busy_poll).into_iter().chain(split)
    });
    sending.into_iter().chain(receiving).collect()
}

fn bypassed(spec: &OpenSpec<'_>) -> Result<Bypassed> {
    let egress = spec.send.iter().map(|send| (&send.path.device, Side::Egress));
    let ingress = spec.receive.iter().flat_map(|receive| &receive.listen.device);
    let interfaces = egress.chain(ingress.map(|device| (device, Side::Ingress)));
    Bypassed::on(spec.network, &Vec::from_iter(interfaces))
}

/// `auto` bypasses no traffic control. In another tool's protocol it must measure what that tool
/// would, and so bypasses no firewall either.
fn check_bypassed(bypassed: &Bypassed, spec: &OpenSpec<'_>) -> Result<()> {
    match (&bypassed.tc, bypassed.firewall_in_words()) {
        (Some(what), _) => Err(would_bypass(what)),
        _ if spec.adopted.is_none() => Ok(()),
        (_, Some(what)) => Err(would_bypass(&what)),
        _ if bypassed.is_incomplete => {
            Err(Error::new("only root can see whether it would bypass a firewall or a tcx program")
                .remedy("run with sudo, or name the engine"))
        }
        _ => Ok(()),
    }
}

/// Why an engine that the user did not name is left out.
pub fn would_bypass(what: &str) -> Error {
    Error::new(format!("it would bypass {what}")).remedy("to do that, name the engine")
}

fn check_capabilities(engine: Engine, spec: &OpenSpec<'_>) -> Result<()> {
    let capabilities = engine.capabilities();
    if spec.send.is_some() && !engine.can_send() {
        return Err(
            Error::usage("it only counts").remedy("use it for the receiver of a UDP stream")
        );
    }
    if spec.send.is_some() && spec.receive.is_some() && !capabilities.can_exchange {
        return Err(Error::usage("it sends only in bulk")
            .remedy("use send, mmsg, xdp-copy or xdp-zerocopy"));
    }
    if spec.receive.is_some() && !capabilities.can_receive {
        return Err(Error::usage("it only sends").remedy("receive with another engine"));
    }
    check_flows(capabilities, spec)?;
    let Some(adopted) = spec.adopted else { return Ok(()) };
    match adopted.needs_stack {
        Some(why) if !capabilities.uses_stack => Err(Error::new(why)),
        _ if !capabilities.takes_any_format => Err(Error::usage("it serves only our own protocol")),
        _ => Ok(()),
    }
}

fn check_flows(capabilities: Capabilities, spec: &OpenSpec<'_>) -> Result<()> {
    let sends = |has: fn(&SendSpec<'_>) -> bool| spec.send.as_ref().is_some_and(has);
    let takes_any_flow = spec.receive.as_ref().is_some_and(|receive| receive.listen.takes_any_flow);
    let cause = if sends(|send| send.flows.is_some()) && !capabilities.varies_flows {
        "it cannot change the flow with every packet"
    } else if sends(|send| send.path.ends_on_this_host) && capabilities.uses_stack {
        "a socket cannot send through a device to this host's own port"
    } else if takes_any_flow && capabilities.uses_stack {
        "a socket receives only one port, and nothing from this host's own addresses"
    } else {
        return Ok(());
    };
    Err(Error::usage(cause).remedy("use xdp-copy or xdp-zerocopy"))
}

/// One sentence for each distinct reason.
fn reasons(refused: &[(Engine, Error)]) -> String {
    let sentences = refused.chunk_by(|a, b| a.1 == b.1).map(|alike| {
        let names: Vec<_> = alike.iter().map(|(engine, _)| engine.name()).collect();
        format!("Not {}: {}.", names.join(" or "), alike[0].1)
    });
    sentences.collect::<Vec<_>>().join(" ")
}
