-- One row per run and key of its config, with the value that it was first given, as text and as a number.
-- A job that began again from step 0 has the config with which it did so.
-- If a later attempt gave another value, it has `changed`, and `last_text` is the latest one.
-- Cached by run.
create view params as
with given as (
    select
        run_id, key, arg_min_null(text, number) as first_text, arg_max_null(text, number) as last_text,
        min((text is null, text)) is distinct from max((text is null, text)) as changed
    from attempt_params
    group by run_id, key
)
select run_id, key, first_text as text, try_cast(first_text as double) as number, changed, last_text
from given;
