-- The views that readers of rocpd ask for, under its names for them and for their columns.

CREATE VIEW monitor_events AS
SELECT e.id AS event_id, c.string AS category, e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id,
       e.extdata, e.call_stack, e.line_info
FROM rocpd_event e JOIN rocpd_string c ON c.id = e.category_id;

CREATE VIEW monitor_threads AS
SELECT t.id AS thread_id, t.nid, p.pid, t.tid FROM rocpd_info_thread t JOIN rocpd_info_process p ON p.id = t.pid;

CREATE VIEW processes AS
SELECT p.nid, machine_id, system_name, hostname, "release" AS system_release, version AS system_version,
       p.guid, ppid, pid, init, start, "end", fini, command
FROM rocpd_info_process p JOIN rocpd_info_node n ON n.id = p.nid;

CREATE VIEW threads AS
SELECT t.nid, machine_id, system_name, hostname, "release" AS system_release, version AS system_version,
       t.guid, p.ppid, p.pid, t.tid, t.start, t."end", t.name
FROM rocpd_info_thread t JOIN rocpd_info_process p ON p.id = t.pid JOIN rocpd_info_node n ON n.id = t.nid;

CREATE VIEW regions AS
SELECT r.id, r.guid, s.string AS name, t.nid, t.pid, t.tid, r.start, r."end", r."end" - r.start AS duration, e.*
FROM rocpd_region r JOIN monitor_events e USING (event_id) JOIN monitor_threads t ON t.thread_id = r.tid
JOIN rocpd_string s ON s.id = r.name_id;

CREATE VIEW samples AS
SELECT m.id, m.guid, s.string AS name, t.nid, t.pid, t.tid, m.timestamp, e.*
FROM rocpd_sample m JOIN monitor_events e USING (event_id) JOIN rocpd_track k ON k.id = m.track_id
JOIN monitor_threads t ON t.thread_id = k.tid JOIN rocpd_string s ON s.id = k.name_id;

CREATE VIEW sample_regions AS
SELECT id, guid, name, nid, pid, tid, timestamp AS start, timestamp AS "end", 0 AS duration,
       event_id, category, stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
FROM samples;

CREATE VIEW regions_and_samples AS SELECT * FROM regions UNION ALL SELECT * FROM sample_regions;

CREATE VIEW events_args AS
SELECT event_id, category, stack_id, parent_stack_id, corr_id AS correlation_id, position AS arg_position,
       type AS arg_type, name AS arg_name, value AS arg_value, call_stack, line_info, a.extdata
FROM rocpd_arg a JOIN monitor_events USING (event_id);

CREATE VIEW region_args AS
SELECT r.id, r.guid, r.nid, r.pid, a.type, a.name, a.value FROM rocpd_arg a JOIN regions r USING (event_id);

CREATE VIEW kernel_symbols AS
SELECT s.id, s.guid, s.nid, p.pid, code_object_id, kernel_name, display_name, s.id AS kernel_id,
       display_name AS demangled_kernel_name, display_name AS formatted_kernel_name
FROM rocpd_info_kernel_symbol s JOIN rocpd_info_process p ON p.id = s.pid;

CREATE VIEW kernels AS
SELECT k.id, k.guid, t.tid, category, r.string AS region, s.display_name AS name, t.nid, t.pid,
       absolute_index AS agent_abs_index, logical_index AS agent_log_index, type_index AS agent_type_index,
       a.type AS agent_type, code_object_id, kernel_id, dispatch_id, stream_id, queue_id, q.name AS queue,
       m.name AS stream, start, "end", "end" - start AS duration,
       grid_size_x AS grid_x, grid_size_y AS grid_y, grid_size_z AS grid_z,
       workgroup_size_x AS workgroup_x, workgroup_size_y AS workgroup_y, workgroup_size_z AS workgroup_z,
       k.group_segment_size AS lds_size, k.private_segment_size AS scratch_size,
       s.group_segment_size AS static_lds_size, s.private_segment_size AS static_scratch_size,
       stack_id, parent_stack_id, corr_id, sgpr_count, arch_vgpr_count, accum_vgpr_count
FROM rocpd_kernel_dispatch k JOIN monitor_events USING (event_id) JOIN monitor_threads t ON t.thread_id = k.tid
JOIN rocpd_info_kernel_symbol s ON s.id = k.kernel_id JOIN rocpd_info_agent a ON a.id = k.agent_id
JOIN rocpd_info_queue q ON q.id = k.queue_id JOIN rocpd_info_stream m ON m.id = k.stream_id
JOIN rocpd_string r ON r.id = k.region_name_id;

CREATE VIEW memory_copies AS
SELECT c.id, c.guid, category, t.nid, t.pid, t.tid, start, "end", "end" - start AS duration, n.string AS name,
       r.string AS region_name, stream_id, queue_id, m.name AS stream_name, q.name AS queue_name, size,
       d.name AS dst_device, d.absolute_index AS dst_agent_abs_index, d.logical_index AS dst_agent_log_index,
       d.type_index AS dst_agent_type_index, d.type AS dst_agent_type, dst_address,
       s.name AS src_device, s.absolute_index AS src_agent_abs_index, s.logical_index AS src_agent_log_index,
       s.type_index AS src_agent_type_index, s.type AS src_agent_type, src_address, stack_id, parent_stack_id, corr_id
FROM rocpd_memory_copy c JOIN monitor_events USING (event_id) JOIN monitor_threads t ON t.thread_id = c.tid
JOIN rocpd_info_agent d ON d.id = c.dst_agent_id JOIN rocpd_info_agent s ON s.id = c.src_agent_id
JOIN rocpd_info_queue q ON q.id = c.queue_id JOIN rocpd_info_stream m ON m.id = c.stream_id
JOIN rocpd_string n ON n.id = c.name_id JOIN rocpd_string r ON r.id = c.region_name_id;

CREATE VIEW memory_allocations AS
SELECT m.id, m.guid, category, t.nid, t.pid, t.tid, start, "end", "end" - start AS duration, type, level, address,
       size, queue_id, stream_id, stack_id, parent_stack_id, corr_id
FROM rocpd_memory_allocate m JOIN monitor_events USING (event_id) JOIN monitor_threads t ON t.thread_id = m.tid;

CREATE VIEW pmc_info AS
SELECT i.id, i.guid, i.nid, p.pid, absolute_index AS agent_abs_index, is_constant, is_derived, i.name, description,
       block, expression
FROM rocpd_info_pmc i JOIN rocpd_info_process p ON p.id = i.pid JOIN rocpd_info_agent a ON a.id = i.agent_id;

-- These counters belong to samples, not to dispatches.
CREATE VIEW pmc_events AS
SELECT v.id, v.guid, pmc_id, event_id, category, s.name, s.nid, s.pid, NULL AS dispatch_id, timestamp AS start,
       timestamp AS "end", 0 AS duration, i.name AS counter_name, v.value AS counter_value
FROM rocpd_pmc_event v JOIN samples s USING (event_id) JOIN rocpd_info_pmc i ON i.id = v.pmc_id;

-- In microseconds.
CREATE VIEW top_kernels AS
SELECT name, count(*) AS total_calls, sum(duration) / 1e3 AS total_duration, avg(duration) / 1e3 AS average,
       100.0 * sum(duration) / sum(sum(duration)) OVER () AS percentage
FROM kernels GROUP BY name ORDER BY total_duration DESC;

CREATE VIEW busy AS
WITH work AS (
    SELECT agent_id, start, "end" FROM rocpd_kernel_dispatch
    UNION ALL SELECT dst_agent_id, start, "end" FROM rocpd_memory_copy
), wall AS (SELECT max("end") - min(start) AS WallTime FROM work)
SELECT agent_id, type, sum("end" - start) AS GpuTime, WallTime, 1.0 * sum("end" - start) / WallTime AS Busy
FROM work JOIN rocpd_info_agent a ON a.id = agent_id, wall GROUP BY agent_id;
