//! What a test is. The command line builds [`TestPlan`]s, and everything after it reads them. Pure.

mod io;
mod matrix;
mod parameters;
mod procedure;
mod route;
mod stage;
mod test;
mod workload;

pub use self::io::{Cores, IoConfig, Workers};
pub use self::matrix::{EngineChoice, Matrix};
pub use self::procedure::{Procedure, Rfc2544Plan, SearchPlan};
pub use self::route::{
    DEFAULT_PORT, Direction, LOCALHOST, LocalPath, Loopback, MAX_ANSWERING_PORTS,
    MAX_RETURN_STREAMS, Peer, Route,
};
pub use self::stage::{Limit, MAX_BURST, Rate, Stage, StageKind};
pub use self::test::{BackgroundLoad, Fastest, MAX_STREAMS, TestPlan};
pub use self::workload::{MAX_CONNECTIONS, Payload, TcpKind, TcpPlan, Tuning, Workload};
pub use crate::host::machine::placement::Placement;
