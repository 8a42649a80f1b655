-- In each job, the rank that the others wait for. A collective lasts until the last rank has joined, so that rank
-- spends least in it. It is listed if the difference is over a tenth of the others' device time.
with named as (
    select process, max_by(job, time_ns) as job, max_by(rank, time_ns) as rank from processes group by process
), ranks as (
    select job, rank, min(host) as host,
        coalesce(sum(total_ns) filter (where category = 'compute'), 0) as compute_ns,
        sum(total_ns) filter (where category = 'collective') as collective_ns,
        sum(count) filter (where category = 'collective') as collectives
    from kernel_stats join named using (process)
    where job is not null and rank is not null
    group by job, rank
), scaled as (
    -- To equal counts, since a window may cut the ranks at different steps.
    select *, collective_ns / collectives * max(collectives) over (partition by job) as waited_ns
    from ranks
    where collective_ns is not null
), placed as (
    select *, row_number() over (partition by job order by waited_ns, rank) as place from scaled
), rest as (
    select job, median(waited_ns) as usual_wait_ns, median(compute_ns + collective_ns) as usual_busy_ns
    from placed
    where place > 1
    group by job
)
select job, rank, host, compute_ns, collective_ns, round((usual_wait_ns - waited_ns) / usual_busy_ns * 100, 1) as late_percent
from placed join rest using (job)
where place = 1 and usual_wait_ns - waited_ns > usual_busy_ns / 10
order by late_percent desc, job;
