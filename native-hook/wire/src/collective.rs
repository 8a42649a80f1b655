//! The operations of a communication library such as NCCL, as records and tables name them.

/// Stands for a rank, a size or a peer that is not known.
pub const UNKNOWN: u32 = u32::MAX;

/// What the ranks of a communicator do together. The numbers are part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "they are NCCL's own terms")]
pub enum Operation {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    Send,
    Receive,
    /// A kernel of sends and receives that is known only by its name.
    SendReceive,
    /// A kernel whose name does not say what it does.
    Other,
}

impl Operation {
    /// All of them, in the order of their numbers.
    pub const ALL: [Self; 12] = [
        Self::AllReduce,
        Self::AllGather,
        Self::ReduceScatter,
        Self::AllToAll,
        Self::Broadcast,
        Self::Reduce,
        Self::Gather,
        Self::Scatter,
        Self::Send,
        Self::Receive,
        Self::SendReceive,
        Self::Other,
    ];

    /// The `operation` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::AllGather => "all_gather",
            Self::ReduceScatter => "reduce_scatter",
            Self::AllToAll => "all_to_all",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Send => "send",
            Self::Receive => "recv",
            Self::SendReceive => "send_recv",
            Self::Other => "other",
        }
    }

    /// The operation that a value of the column stands for.
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|each| each.as_str() == text)
    }

    /// Whether it concerns two ranks, and not the whole communicator.
    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::Send | Self::Receive | Self::SendReceive)
    }

    /// Whether it has a root, so that some ranks may finish before others have begun.
    pub fn has_root(self) -> bool {
        matches!(
            self,
            Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter
        )
    }
}
