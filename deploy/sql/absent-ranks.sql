-- In jobs that ended in a hang, the ranks that never issued the collective which others were left in. A rank that was
-- itself left in another operation is not listed.
with named as (
    select process, max_by(job, time_ns) as job, max_by(rank, time_ns) as rank from processes group by process
), parts as (
    select job, rank, host, process, coalesce(communicator, label) as channel, sequence, operation, finished
    from collectives join named using (process)
    where job is not null and rank is not null
), progress as (
    select job, rank, host, process, channel, max(sequence) as issued,
        min(sequence) filter (where not finished) as left_in
    from parts
    where operation not in ('send', 'recv', 'send_recv')
    group by job, rank, host, process, channel
), unfinished as (
    select job, channel, min(left_in) as sequence, count(left_in) as waiting_ranks
    from progress
    group by job, channel
)
select job, rank, host, channel, sequence, waiting_ranks
from progress join unfinished using (job, channel)
where issued < sequence and process not in (select process from parts where not finished)
order by job, rank, channel;
