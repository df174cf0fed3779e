-- One row per meter, as last declared. It is `calibrated` only with its calibration and boundary on record.
create view declared_meters as
select
    meter,
    if(
        grade = 'calibrated' and not coalesce(calibration != '' and boundary != '', false),
        'uncalibrated', grade
    ) as grade,
    boundary, calibration, host
from meters
qualify row_number() over (partition by meter order by time_ns desc, seq desc, attempt) = 1;
