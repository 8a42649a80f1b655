//! The messages and fields of Perfetto's trace format that the export uses. The tags are those
//! that Perfetto publishes.

use prost::Message;

pub(super) const SLICE_BEGIN: i32 = 1;
pub(super) const SLICE_END: i32 = 2;
pub(super) const INSTANT: i32 = 3;
pub(super) const COUNTER: i32 = 4;
pub(super) const STATE_CLEARED: u32 = 1;
pub(super) const NEEDS_STATE: u32 = 2;
pub(super) const UNIT_BYTES: i32 = 3;
pub(super) const ORDER_BY_NAME: i32 = 1;

#[derive(Message)]
pub(super) struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub(super) timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub(super) sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub(super) event: Option<Event>,
    #[prost(message, optional, tag = "12")]
    pub(super) interned: Option<Interned>,
    #[prost(uint32, tag = "13")]
    pub(super) flags: u32,
    #[prost(message, optional, boxed, tag = "60")]
    pub(super) track: Option<Box<Track>>,
}

#[derive(Message)]
pub(super) struct Event {
    #[prost(uint64, optional, tag = "3")]
    pub(super) category: Option<u64>,
    #[prost(message, repeated, tag = "4")]
    pub(super) annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    pub(super) kind: i32,
    #[prost(uint64, optional, tag = "10")]
    pub(super) name: Option<u64>,
    #[prost(uint64, tag = "11")]
    pub(super) track: u64,
    #[prost(double, optional, tag = "44")]
    pub(super) value: Option<f64>,
    #[prost(fixed64, optional, tag = "47")]
    pub(super) flow: Option<u64>,
}

#[derive(Message)]
pub(super) struct Annotation {
    #[prost(uint64, tag = "1")]
    pub(super) name: u64,
    #[prost(int64, optional, tag = "4")]
    pub(super) number: Option<i64>,
    #[prost(uint64, optional, tag = "7")]
    pub(super) pointer: Option<u64>,
    #[prost(uint64, optional, tag = "17")]
    pub(super) text: Option<u64>,
}

#[derive(Message)]
pub(super) struct Interned {
    #[prost(message, repeated, tag = "1")]
    pub(super) categories: Vec<Text>,
    #[prost(message, repeated, tag = "2")]
    pub(super) names: Vec<Text>,
    #[prost(message, repeated, tag = "3")]
    pub(super) annotation_names: Vec<Text>,
    #[prost(message, repeated, tag = "29")]
    pub(super) annotation_values: Vec<Text>,
}

#[derive(Message)]
pub(super) struct Text {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(string, required, tag = "2")]
    pub(super) text: String,
}

#[derive(Message)]
pub(super) struct Track {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(string, optional, tag = "2")]
    pub(super) name: Option<String>,
    #[prost(message, optional, tag = "3")]
    pub(super) process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    pub(super) thread: Option<Thread>,
    #[prost(uint64, optional, tag = "5")]
    pub(super) parent: Option<u64>,
    #[prost(message, optional, tag = "8")]
    pub(super) counter: Option<Counter>,
    #[prost(int32, optional, tag = "11")]
    pub(super) child_order: Option<i32>,
}

#[derive(Message)]
pub(super) struct Process {
    #[prost(int32, tag = "1")]
    pub(super) pid: i32,
    #[prost(string, tag = "6")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct Thread {
    #[prost(int32, tag = "1")]
    pub(super) pid: i32,
    #[prost(int64, tag = "2")]
    pub(super) tid: i64,
    #[prost(string, tag = "5")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct Counter {
    #[prost(int32, optional, tag = "3")]
    pub(super) unit: Option<i32>,
    #[prost(string, optional, tag = "6")]
    pub(super) unit_name: Option<String>,
}
