//! The last report from each other node, and when it came. A site may be silent for weeks.

use crate::ledger::Table;
use crate::model::{NodeName, NodeReport, Timestamp};

pub const NODE_REPORTS: Table<NodeName, (Timestamp, NodeReport)> = Table::new("node_reports");
