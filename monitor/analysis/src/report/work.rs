//! The pass over `activity` and `ranges`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use monitor_core::name::{Category, KernelClass};
use monitor_core::spread::Spread;
use monitor_core::timeline::Lane;
use rustc_hash::{FxHashMap, FxHashSet};

use super::gaps::{Inquiry, Longest};
use super::start_up::Beginnings;
use super::{Copies, Device, DeviceId, Kernel, PerProcess, Range, Report, Stall};
use crate::analysis::sweep::{Group, Groups, Side, Sweep, UNNAMED};
use crate::read::{Chunk, Process, ReadError, Reader, hull};

const TIMELINE_STEPS: i64 = 120;
const INTS: [&str; 11] = [
    "process",
    "device",
    "start_ns",
    "end_ns",
    "bytes",
    "graph_id",
    "tid",
    "call_start_ns",
    "launch_delay_ns",
    "queue_delay_ns",
    "correlation_id",
];
const TEXTS: [&str; 9] = [
    "vendor",
    "kind",
    "category",
    "label",
    "class",
    "range",
    "copy_kind",
    "src_memory",
    "dst_memory",
];

/// The sums of a name. Only kernels have a category.
#[derive(Default)]
pub(super) struct Named {
    category: Option<String>,
    class: Option<String>,
    untimed: u64,
    durations: Spread,
}

/// What a device has besides its timeline.
#[derive(Default)]
struct Shown {
    steps: Vec<[i64; 3]>,
    starved_ns: i64,
    start_up_idle_ns: i64,
    processes: FxHashSet<i64>,
}

#[derive(Clone, Copy)]
struct Steps {
    start: i64,
    length: i64,
}

/// A direction, and a kind of host memory.
type CopyKind = (Option<Group>, Option<&'static str>);

pub(super) struct Work {
    steps: Steps,
    pub(super) names: Groups<Named>,
    /// The work in each range, and its own instances.
    ranges: Groups<[Spread; 2]>,
    delays: [Spread; 2],
    directions: Groups<()>,
    copies: BTreeMap<CopyKind, Copies>,
    /// The last work of each process, and its end.
    latest: FxHashMap<i64, (Group, i64)>,
}

impl Steps {
    /// The last step takes what runs on past the last start.
    fn add(self, shown: &mut Shown, lane: Lane, mut from: i64, to: i64) {
        shown.steps.resize(TIMELINE_STEPS as usize, [0; 3]);
        while from < to {
            let step = (from.saturating_sub(self.start) / self.length).clamp(0, TIMELINE_STEPS - 1);
            let until = if step + 1 == TIMELINE_STEPS {
                to
            } else {
                to.min(self.start + (step + 1) * self.length)
            };
            shown.steps[step as usize][lane as usize] += until - from;
            from = until;
        }
    }
}

impl Work {
    pub(super) fn new(reader: &Reader<'_>) -> Result<Self, ReadError> {
        let (first, last) = reader.span(&["activity"])?.unwrap_or_default();
        // The files hold other jobs' work too.
        let life = |process: &Process| {
            (
                process.start_ns.unwrap_or(first),
                process.end_ns.unwrap_or(last),
            )
        };
        let chosen = reader
            .processes
            .values()
            .filter(|_| reader.selection.processes.is_some());
        let (born, ended) = chosen.map(life).reduce(hull).unwrap_or((first, last));
        let start = first.max(born).max(reader.selection.since.unwrap_or(first));
        let end = last.min(ended).min(reader.selection.until.unwrap_or(last));
        Ok(Self {
            steps: Steps {
                start,
                length: end.saturating_sub(start).max(0) / (TIMELINE_STEPS - 1) + 1,
            },
            names: Groups::default(),
            ranges: Groups::default(),
            delays: Default::default(),
            directions: Groups::default(),
            copies: BTreeMap::new(),
            latest: FxHashMap::default(),
        })
    }

    /// Reads a host's work, and returns its `top` longest gaps.
    pub(super) fn read(
        &mut self,
        reader: &Reader<'_>,
        host: &str,
        top: usize,
        report: &mut Report,
        processes: &mut PerProcess,
    ) -> Result<Vec<Inquiry>, ReadError> {
        let (mut sweep, mut longest, steps) =
            (Sweep::<Shown>::default(), Longest::new(top), self.steps);
        let id = |vendor: &Option<String>, device| DeviceId {
            host: host.to_owned(),
            vendor: vendor.clone(),
            device,
        };
        let mut latest = std::mem::take(&mut self.latest);
        let mut beginnings = Beginnings::default();
        let mut advance = |sweep: &mut Sweep<Shown>, horizon| {
            sweep.advance(
                horizon,
                |shown, lane, from, to| steps.add(shown, lane, from, to),
                |track, piece, gap| {
                    latest.insert(piece.side.process, (piece.side.name, piece.end));
                    let has_worked = !track.sums.processes.insert(piece.side.process);
                    let starved_ns = gap
                        .filter(|_| has_worked)
                        .map_or(0, |gap| gap.end - gap.start);
                    track.sums.starved_ns += starved_ns;
                    beginnings.add(piece, starved_ns);
                    if let Some(gap) = gap {
                        longest.offer(&gap, || id(&track.vendor, track.device));
                    }
                },
            )
        };
        reader.scan(
            ("activity", host, &reader.selection),
            INTS,
            TEXTS,
            |chunk| {
                self.add(chunk, &mut sweep, report, processes);
                advance(&mut sweep, chunk.horizon);
                Ok(())
            },
        )?;
        advance(&mut sweep, i64::MAX);
        self.latest = latest;
        let count_idle =
            |track: usize, idle_ns| sweep.tracks[track].sums.start_up_idle_ns += idle_ns;
        report
            .start_up
            .extend(beginnings.finish(reader, count_idle));

        let names = reader.device_names(host)?;
        for mut track in sweep.tracks {
            let Some(mut timeline) = track.timeline else {
                continue;
            };
            let totals =
                timeline.finish(|lane, from, to| steps.add(&mut track.sums, lane, from, to));
            report.cover((timeline.start, timeline.end()));
            report.devices.push(Device {
                id: id(&track.vendor, track.device),
                name: names.get(&(track.vendor, track.device)).cloned(),
                start_ns: timeline.start,
                end_ns: timeline.end(),
                busy_ns: totals.busy,
                idle_ns: timeline.end() - timeline.start - totals.busy,
                starved_ns: track.sums.starved_ns,
                start_up_idle_ns: track.sums.start_up_idle_ns,
                compute_ns: totals.lanes[Lane::Compute as usize],
                collective_ns: totals.lanes[Lane::Collective as usize],
                copy_ns: totals.lanes[Lane::Copy as usize],
                collective_overlap_ns: totals.beside_compute[Lane::Collective as usize],
                copy_overlap_ns: totals.beside_compute[Lane::Copy as usize],
                timeline: track.sums.steps,
            });
        }
        self.read_ranges(reader, host)?;
        Ok(longest.finish())
    }

    fn add(
        &mut self,
        chunk: &Chunk<11, 9>,
        sweep: &mut Sweep<Shown>,
        report: &mut Report,
        processes: &mut PerProcess,
    ) {
        let [
            process,
            device,
            start,
            end,
            bytes,
            graph,
            tid,
            call_start,
            launch_delay,
            queue_delay,
            id,
        ] = &chunk.ints;
        let [
            vendor,
            kind,
            category,
            label,
            class,
            range,
            direction,
            src,
            dst,
        ] = &chunk.texts;
        let (unnamed, name) = (
            self.names.of(UNNAMED),
            label.map(|label| self.names.of_label(label)),
        );
        // An earlier release stored communication outside NCCL as compute.
        let communicates = class.map(|class| class == KernelClass::Communication.as_str());
        let (lane, range) = (
            category.map(Lane::of),
            range.map(|name| self.ranges.of_range(name)),
        );
        let direction = direction.map(|name| self.directions.of(name));
        let host_memory = |memory: &str| {
            ["pageable", "pinned", "managed", "host"]
                .into_iter()
                .find(|name| memory.starts_with(name))
        };
        let (src, dst) = (src.map(host_memory), dst.map(host_memory));
        let rows = &mut report.rows;
        rows.activity += chunk.rows as u64;
        for row in 0..chunk.rows {
            let process = process.get(row).unwrap_or(0);
            let name = name.get(row).unwrap_or(unnamed);
            let lane = match communicates.get(row) {
                Some(true) => Lane::Collective,
                _ => lane.get(row).unwrap_or(Lane::Compute),
            };
            let times = start.get(row).zip(end.get(row));
            let duration = times.map(|(start, end)| end.saturating_sub(start));
            rows.untimed += u64::from(times.is_none());
            rows.unjoined += u64::from(id.get(row).is_none());
            rows.from_graphs += u64::from(graph.get(row).is_some());
            match kind.get(row) {
                Some("kernel") => {
                    rows.kernels += 1;
                    let sums = &mut self.names[name];
                    if sums.category.is_none() {
                        sums.class = class.owned(row);
                        sums.category = Some(match lane {
                            Lane::Collective => Category::Collective.as_str().to_owned(),
                            _ => category.owned(row).unwrap_or_default(),
                        });
                    }
                    match duration {
                        Some(duration) => sums.durations.add(duration),
                        None => sums.untimed += 1,
                    }
                }
                Some("memcpy") => {
                    rows.copies += 1;
                    let sums = self
                        .copies
                        .entry((
                            direction.get(row),
                            src.get(row).flatten().or(dst.get(row).flatten()),
                        ))
                        .or_default();
                    let is_later = start.get(row)
                        >= Some(self.steps.start + TIMELINE_STEPS / 4 * self.steps.length);
                    let duration = duration.unwrap_or(0);
                    sums.count += 1;
                    sums.bytes = sums.bytes.saturating_add(bytes.get(row).unwrap_or(0));
                    sums.total_ns = sums.total_ns.saturating_add(duration);
                    sums.after_first_quarter_ns = sums
                        .after_first_quarter_ns
                        .saturating_add(i64::from(is_later) * duration);
                }
                Some("memset") => rows.memsets += 1,
                _ => {}
            }
            for (spread, delay) in self.delays.iter_mut().zip([launch_delay, queue_delay]) {
                delay
                    .get(row)
                    .into_iter()
                    .for_each(|delay| spread.add(delay));
            }
            let totals = processes.entry(process).or_default();
            totals.activity += 1;
            totals.collectives += u64::from(lane == Lane::Collective);
            let Some((times, duration)) = times.zip(duration) else {
                continue;
            };
            totals.add_time(lane, duration);
            range
                .get(row)
                .into_iter()
                .for_each(|range| self.ranges[range][0].add(duration));
            let work = Side {
                name,
                process,
                call: tid.get(row).zip(call_start.get(row)),
            };
            sweep.push((vendor.get(row), device.get(row)), times, lane, work);
        }
    }

    fn read_ranges(&mut self, reader: &Reader<'_>, host: &str) -> Result<(), ReadError> {
        reader.scan(
            ("ranges", host, &reader.selection),
            ["duration_ns"],
            ["name"],
            |chunk| {
                let range = chunk.texts[0].map(|name| self.ranges.of_range(name));
                for (range, duration) in
                    (0..chunk.rows).filter_map(|row| range.get(row).zip(chunk.ints[0].get(row)))
                {
                    self.ranges[range][1].add(duration);
                }
                Ok(())
            },
        )
    }

    pub(super) fn last_of(&self, process: i64) -> Option<(String, i64)> {
        self.latest
            .get(&process)
            .map(|(name, end)| (self.names.name(*name).to_string(), *end))
    }

    /// Whether a stall was only a kernel that always takes about that long, before this was known of it.
    pub(super) fn is_usual(&self, stall: &Stall) -> bool {
        let sums = stall
            .kernel
            .as_deref()
            .and_then(|label| self.names.get(label));
        let median = sums
            .filter(|sums| sums.durations.count() >= 3)
            .and_then(|sums| sums.durations.percentile(50));
        stall.has_recovered()
            && !stall.is_in_collective()
            && median.is_some_and(|median| median >= stall.duration_ns / 2)
    }

    pub(super) fn finish(self, top: usize, report: &mut Report) {
        (report.timeline_start_ns, report.timeline_step_ns) = (self.steps.start, self.steps.length);
        report.devices.sort_by(|a, b| a.id.cmp(&b.id));
        [report.launch_delay, report.queue_delay] = self.delays.each_ref().map(Into::into);

        let mut kernels: Vec<_> = self
            .names
            .iter()
            .filter(|(_, sums)| sums.category.is_some())
            .collect();
        report.kernel_ns = kernels.iter().fold(0, |total, (_, sums)| {
            total.saturating_add(sums.durations.total())
        });
        kernels.sort_by_key(|(name, sums)| (Reverse(sums.durations.total()), *name));
        let kernel = |(name, sums): (&str, &Named)| Kernel {
            name: name.to_owned(),
            category: sums.category.clone().unwrap_or_default(),
            class: sums.class.clone(),
            durations: super::Durations {
                count: sums.durations.count() + sums.untimed,
                ..(&sums.durations).into()
            },
        };
        report.kernels = kernels.into_iter().take(top).map(kernel).collect();

        let mut ranges: Vec<_> = self
            .ranges
            .iter()
            .filter(|(_, sums)| sums.iter().any(|spread| spread.count() > 0))
            .collect();
        ranges.sort_by_key(|(name, sums)| {
            (sums.each_ref().map(|spread| Reverse(spread.total())), *name)
        });
        let range = |(name, [work, instances]): (&str, &[Spread; 2])| Range {
            name: name.to_owned(),
            work: work.into(),
            instances: instances.into(),
        };
        report.ranges = ranges.into_iter().take(top).map(range).collect();

        for ((direction, host_memory), sums) in self.copies {
            let direction = direction.map(|direction| self.directions.name(direction).to_string());
            report.copies.push(Copies {
                direction,
                host_memory,
                ..sums
            });
        }
        report.copies.sort_by_key(|copies| Reverse(copies.total_ns));
    }
}
