-- Kernels whose mean time has grown by over 5% since the last day on which they ran, the dearest first.
-- With several models of GPU in the fleet, narrow the tables to the hosts of one.
with days as (
    select name, min(short_name) as short_name, date, sum(count) as runs,
        sum(cast(total_ns as double)) / sum(count) as mean_ns
    from kernel_stats
    where kind = 'kernel' and total_ns is not null
    group by name, date
), steps as (
    select *, lag(mean_ns) over (partition by name order by date) as before_ns from days
)
select date, short_name, runs, round((mean_ns / before_ns - 1) * 100, 1) as slower_percent,
    cast(round((mean_ns - before_ns) * runs) as bigint) as added_ns
from steps
where before_ns > 0 and mean_ns > before_ns * 1.05
order by added_ns desc, name, date
limit 20;
