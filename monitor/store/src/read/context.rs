//! The processes and devices that other rows refer to. Of several rows, the latest wins.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{ReadError, Reader};

/// A vendor and an index.
type Device = (Option<String>, Option<i64>);

/// The latest row of a process.
#[derive(Clone, Debug, Default, Serialize)]
#[expect(missing_docs, reason = "each is the column of its name")]
pub struct Process {
    pub process: i64,
    pub host: String,
    pub pid: Option<i64>,
    pub command: Option<String>,
    pub job: Option<String>,
    pub rank: Option<i64>,
    pub coverage: Option<String>,
    pub coverage_reason: Option<String>,
    pub start_ns: Option<i64>,
    pub end_ns: Option<i64>,
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    #[serde(skip)]
    pub time_ns: Option<i64>,
}

impl Reader<'_> {
    pub(super) fn read_processes(&self) -> Result<BTreeMap<i64, Process>, ReadError> {
        let mut processes = BTreeMap::<_, Process>::new();
        for host in self.hosts() {
            let ints = [
                "process",
                "time_ns",
                "pid",
                "rank",
                "start_ns",
                "end_ns",
                "exit_code",
                "signal",
            ];
            self.scan(
                ("processes", host, &self.selection),
                ints,
                ["command", "job", "coverage", "coverage_reason"],
                |chunk| {
                    for row in 0..chunk.rows {
                        let [key, time_ns, pid, rank, start_ns, end_ns, exit_code, signal] =
                            chunk.ints.each_ref().map(|column| column.get(row));
                        // A row that is repeated under a new date may have the end with an earlier time.
                        let is_latest = |key: &i64| {
                            processes.get(key).is_none_or(|known| {
                                (known.end_ns.is_some(), known.time_ns)
                                    <= (end_ns.is_some(), time_ns)
                            })
                        };
                        if let Some(process) = key.filter(is_latest) {
                            let [command, job, coverage, coverage_reason] =
                                chunk.texts.each_ref().map(|column| column.owned(row));
                            let host = host.to_owned();
                            processes.insert(
                                process,
                                Process {
                                    process,
                                    host,
                                    pid,
                                    command,
                                    job,
                                    rank,
                                    coverage,
                                    coverage_reason,
                                    start_ns,
                                    end_ns,
                                    exit_code,
                                    signal,
                                    time_ns,
                                },
                            );
                        }
                    }
                    Ok(())
                },
            )?;
        }
        Ok(processes)
    }

    /// The name of each of a host's devices.
    pub(crate) fn device_names(&self, host: &str) -> Result<BTreeMap<Device, String>, ReadError> {
        let mut rows = Vec::new();
        self.scan(
            ("devices", host, &self.selection),
            ["time_ns", "device"],
            ["vendor", "name"],
            |chunk| {
                let ([time, device], [vendor, name]) = (&chunk.ints, &chunk.texts);
                rows.extend((0..chunk.rows).filter_map(|row| {
                    Some((
                        time.get(row),
                        (vendor.owned(row), device.get(row)),
                        name.owned(row)?,
                    ))
                }));
                Ok(())
            },
        )?;
        rows.sort();
        Ok(rows
            .into_iter()
            .map(|(_, device, name)| (device, name))
            .collect())
    }
}
