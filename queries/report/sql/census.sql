select role, status, count(*) as runs
from runs
where role in ('planned', 'job', 'imported', 'transplant')
group by all
order by all
