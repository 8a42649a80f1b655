"""`read_export.py perfetto|rocpd FILE SQL` prints the rows of a query over an export as JSON.

A trace is decoded by Perfetto's own bindings, and its slices are paired as its viewer pairs them: in
order of time, with a stack for each track. That gives the tables `slices` and `counters`.
"""

import json
import sqlite3
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any


def load_trace(path: Path) -> sqlite3.Connection:
    from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos

    trace = protos.Trace.FromString(path.read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "it has fields that Perfetto does not know"

    tracks: dict[int, str] = {}
    names: dict[int, str] = {}
    categories: dict[int, str] = {}
    events = []
    for packet in trace.packet:
        names |= {text.iid: text.name for text in packet.interned_data.event_names}
        categories |= {
            text.iid: text.name for text in packet.interned_data.event_categories
        }
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert not track.parent_uuid or track.parent_uuid in tracks
            tracks[track.uuid] = track.name or track.thread.thread_name
        if packet.HasField("track_event"):
            events.append((packet.timestamp, packet.track_event))

    db = sqlite3.connect(":memory:")
    db.execute("create table slices (track, start, depth, name, category, flow, end)")
    db.execute("create table counters (track, time, value)")
    stacks: dict[int, list[list[Any]]] = defaultdict(list)
    slices: list[list[Any]] = []
    for time, event in sorted(events, key=lambda pair: pair[0]):
        name, stack = tracks[event.track_uuid], stacks[event.track_uuid]
        if event.type == event.TYPE_COUNTER:
            row = (name, time, event.double_counter_value)
            db.execute("insert into counters values (?, ?, ?)", row)
        elif event.type == event.TYPE_SLICE_END:
            stack.pop()[-1] = time
        else:
            flow = next(iter(event.flow_ids), None)
            texts = [names[event.name_iid], categories[event.category_iids[0]]]
            slices.append([name, time, len(stack), *texts, flow, None])
            if event.type == event.TYPE_SLICE_BEGIN:
                stack.append(slices[-1])
    db.executemany("insert into slices values (?, ?, ?, ?, ?, ?, ?)", slices)
    return db


def main(kind: str, path: str, sql: str) -> None:
    db = load_trace(Path(path)) if kind == "perfetto" else sqlite3.connect(path)
    json.dump(db.execute(sql).fetchall(), sys.stdout)


main(*sys.argv[1:])
