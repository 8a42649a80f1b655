//! Facts that every monitor must learn, however late it connects: status, warnings, devices.

use std::ptr;
use std::sync::Mutex;

use monitor_wire::record::{Gap, Record, Status, Warning};

use crate::link::{self, Link};
use crate::lock;

const MAX_NOTICES: usize = 1024;

#[derive(PartialEq)]
struct Notice {
    tag: u16,
    payload: Vec<u8>,
}

struct Board {
    notices: Vec<Notice>,
    /// The link that has had the first `delivered` of them.
    link: Option<&'static Link>,
    delivered: usize,
}

static BOARD: Mutex<Board> = Mutex::new(Board {
    notices: Vec::new(),
    link: None,
    delivered: 0,
});

/// Adds a record for this monitor and every later one, unless it is there already.
pub(crate) fn post<R: Record>(record: &R, text: &[u8]) {
    let notice = Notice {
        tag: R::TAG,
        payload: [record.as_bytes(), &text[..text.len().min(4096)]].concat(),
    };
    let mut board = lock(&BOARD);
    if board.notices.len() < MAX_NOTICES && !board.notices.contains(&notice) {
        board.notices.push(notice);
    }
}

/// Says that device work is traced, and by which library.
pub(crate) fn tracing(library: &str) {
    post(&Status { tracing: 1 }, library.as_bytes());
}

/// Says why device work is not traced, and what to do about it.
pub(crate) fn staying_out(reason: &str) {
    post(&Status { tracing: 0 }, reason.as_bytes());
}

/// Says which device work is not traced, though the rest is.
pub(crate) fn gap(text: &str) {
    post(&Gap {}, text.as_bytes());
}

pub(crate) fn warn(text: &str) {
    post(&Warning {}, text.as_bytes());
}

/// Sends what the current monitor has not had. What does not fit waits for the next call.
pub(crate) fn deliver() {
    let Some(link) = link::current() else { return };
    let mut board = lock(&BOARD);
    if !board.link.is_some_and(|known| ptr::eq(known, link)) {
        (board.link, board.delivered) = (Some(link), 0);
    }
    while board
        .notices
        .get(board.delivered)
        .is_some_and(|notice| link.ring.push(notice.tag, &[], &notice.payload))
    {
        board.delivered += 1;
    }
}
