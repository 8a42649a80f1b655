-- The kernels that take most device time. Sums are decimal, since 10,000 GPUs fill an Int64 in eleven days.
select short_name, sum(count) as runs, sum(cast(total_ns as decimal(38, 0))) as total_ns, count(distinct host) as hosts
from kernel_stats
where kind = 'kernel'
group by short_name
order by total_ns desc nulls last, short_name
limit 20;
