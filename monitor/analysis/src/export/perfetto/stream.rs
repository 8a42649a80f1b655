//! Writes the packets of a trace. Each text is written once, and named by its id from then on.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::proto::{self, Annotation, Event, Interned, Packet, Track};

/// Past this many of one kind, texts are forgotten and sent again under new ids.
const MAX_TEXTS: usize = 50_000;

/// The kinds of text. Perfetto keeps a table of ids for each.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Category,
    Name,
    AnnotationName,
    AnnotationValue,
}

pub(super) struct Stream<W> {
    out: W,
    buffer: Vec<u8>,
    texts: [FxHashMap<Box<str>, u64>; 4],
    /// The texts that go with the next packet.
    new: Option<Interned>,
    last_id: u64,
    /// The last event's list of annotations, whose memory the next one uses.
    spare_annotations: Vec<Annotation>,
}

impl<W: Write> Stream<W> {
    pub(super) fn new(out: W) -> io::Result<Self> {
        let mut stream = Self {
            out,
            buffer: Vec::new(),
            texts: Default::default(),
            new: None,
            last_id: 0,
            spare_annotations: Vec::new(),
        };
        stream.write(Packet {
            flags: proto::STATE_CLEARED,
            ..Packet::default()
        })?;
        Ok(stream)
    }

    fn write(&mut self, packet: Packet) -> io::Result<()> {
        self.buffer.clear();
        let packet = Packet {
            sequence: 1,
            interned: self.new.take(),
            ..packet
        };
        // A trace is a message whose field 1 is repeated for each packet.
        prost::encoding::message::encode(1, &packet, &mut self.buffer);
        if let Some(event) = packet.event
            && event.annotations.capacity() > 0
        {
            self.spare_annotations = event.annotations;
        }
        self.out.write_all(&self.buffer)
    }

    /// Declares a track, and returns its id.
    pub(super) fn track(&mut self, track: Track) -> io::Result<u64> {
        self.last_id += 1;
        self.write(Packet {
            track: Some(Box::new(Track {
                id: self.last_id,
                ..track
            })),
            ..Packet::default()
        })?;
        Ok(self.last_id)
    }

    pub(super) fn event(&mut self, time: i64, event: Event) -> io::Result<()> {
        self.write(Packet {
            timestamp: Some(time.max(0) as u64),
            flags: proto::NEEDS_STATE,
            event: Some(event),
            ..Packet::default()
        })
    }

    /// Writes a slice, or an instant if there is no end. Readers sort by time, so the end can be
    /// written right after the start.
    pub(super) fn slice(&mut self, start: i64, end: Option<i64>, event: Event) -> io::Result<()> {
        let Some(end) = end else {
            let kind = proto::INSTANT;
            return self.event(start, Event { kind, ..event });
        };
        let closing = Event {
            kind: proto::SLICE_END,
            track: event.track,
            ..Event::default()
        };
        let kind = proto::SLICE_BEGIN;
        self.event(start, Event { kind, ..event })?;
        self.event(end, closing)
    }

    /// The id of a text. A new one is sent with the next packet.
    pub(super) fn text(&mut self, kind: Kind, text: &str) -> u64 {
        let known = &mut self.texts[kind as usize];
        if let Some(id) = known.get(text) {
            return *id;
        }
        if known.len() >= MAX_TEXTS {
            known.clear();
        }
        self.last_id += 1;
        known.insert(text.into(), self.last_id);
        let new = self.new.get_or_insert_default();
        let list = match kind {
            Kind::Category => &mut new.categories,
            Kind::Name => &mut new.names,
            Kind::AnnotationName => &mut new.annotation_names,
            Kind::AnnotationValue => &mut new.annotation_values,
        };
        list.push(proto::Text {
            id: self.last_id,
            text: text.to_owned(),
        });
        self.last_id
    }

    /// Makes annotations of the texts, numbers and addresses that have a value.
    pub(super) fn annotations(
        &mut self,
        texts: &[(&str, Option<&str>)],
        numbers: &[(&str, Option<i64>)],
        pointers: &[(&str, Option<i64>)],
    ) -> Vec<Annotation> {
        let mut all = std::mem::take(&mut self.spare_annotations);
        all.clear();
        for (name, text) in texts {
            let Some(text) = text else { continue };
            all.push(Annotation {
                name: self.text(Kind::AnnotationName, name),
                text: Some(self.text(Kind::AnnotationValue, text)),
                ..Annotation::default()
            });
        }
        for (name, number) in numbers.iter().filter(|(_, number)| number.is_some()) {
            all.push(Annotation {
                name: self.text(Kind::AnnotationName, name),
                number: *number,
                ..Annotation::default()
            });
        }
        for (name, pointer) in pointers.iter().filter(|(_, pointer)| pointer.is_some()) {
            all.push(Annotation {
                name: self.text(Kind::AnnotationName, name),
                pointer: pointer.map(|bits| bits as u64),
                ..Annotation::default()
            });
        }
        all
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
