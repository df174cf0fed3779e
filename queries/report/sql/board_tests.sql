select arm, test, sum(passes)::bigint as passes, sum(trials)::bigint as trials
from transport_tests
where partition = (select if(bool_or(partition = 'confirmation'), 'confirmation', 'development') from transport_tests)
group by all
order by arm, test
