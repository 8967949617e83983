//! What other nodes last said of themselves. It is stored, since a site may be silent for weeks.

use crate::ledger::{AnyTable, Table};
use crate::model::{Capabilities, NodeName, NodeReport, Timestamp};

/// Each node's last report, and when it came.
pub const NODE_REPORTS: Table<NodeName, (Timestamp, NodeReport)> = Table::new("node_reports");
/// The words that each node last announced. They are kept only for `status` to show.
pub const CAPABILITIES: Table<NodeName, Capabilities> = Table::new("capabilities");

pub const TABLES: &[&dyn AnyTable] = &[&CAPABILITIES, &NODE_REPORTS];
