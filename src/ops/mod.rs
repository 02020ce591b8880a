//! What operators do with a broker, apart from how they ask for it.

pub mod explain;
pub mod migrate;
pub mod shovel;
