-- Device time by job. It is a sum of durations, so work that overlaps counts twice.
with jobs as (select process, max_by(job, time_ns) as job from processes group by process)
select job, sum(cast(total_ns as decimal(38, 0))) as total_ns, count(distinct (host, vendor, device)) as gpus
from kernel_stats left join jobs using (process)
group by job
order by total_ns desc nulls last, job;
