-- The largest over the runs that repeat each check.
select name, quantity, max(value) as value, bool_and(passed) as passed
from board_checks
group by all
order by name, min(seq)
