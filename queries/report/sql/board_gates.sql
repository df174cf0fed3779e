select gate, numerator || ' / ' || denominator as counts, numerator / denominator as ratio, level, met, standing
from transport_gates
order by study, family, stage, number
