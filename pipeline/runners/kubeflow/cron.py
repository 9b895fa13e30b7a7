"""Convert a standard five-field cron expression to Kubeflow's six-field form."""

import re
from datetime import datetime

from croniter import CroniterError, croniter

from captions.errors import InputError

_VALUE = r"(\d{1,2}|[a-z]{3})"
_ITEM = rf"(\*|{_VALUE}(-{_VALUE})?)(/\d{{1,2}})?"


class Cron:
    def __init__(self, text: str) -> None:
        fields = text.lower().split()
        refusal = InputError(
            f"--cron takes five fields (minute, hour, day, month, weekday), such as '0 2 * * *' "
            f"for 02:00 every day, but got {text!r}."
        )
        is_named = len(fields) == 1 and fields[0].startswith("@")  # such as @daily
        is_plain = len(fields) == 5 and all(re.fullmatch(f"{_ITEM}(,{_ITEM})*", f) for f in fields)
        if not (is_named or is_plain):
            raise refusal
        try:
            expanded = croniter(" ".join(fields)).expanded
        except CroniterError:
            raise refusal from None
        # Expand ranges and names to lists, since Kubeflow refuses some forms, such as 7 for Sunday.
        self._fields = " ".join(",".join(map(str, values)) for values in expanded)
        try:
            self.firings(datetime(2000, 1, 1), 1)
        except CroniterError:
            raise InputError(f"--cron {text!r} names a day that never comes.") from None

    @property
    def for_kubeflow(self) -> str:
        """The cron expression with a leading seconds field, as Kubeflow misreads five fields."""
        return f"0 {self._fields}"

    def firings(self, after: datetime, count: int) -> list[datetime]:
        times = croniter(self._fields, after)
        return [times.get_next(datetime) for _ in range(count)]
