-- One row per run and task whose exposures name their examples: how many were named, and how many differ.
-- Ranks and lost work are included.
create view distinct_examples as
select run_id, task, count(*) as presented_examples, count(distinct example_id) as distinct_examples
from (select run_id, task, unnest(example_ids) as example_id from exposures)
group by run_id, task;
