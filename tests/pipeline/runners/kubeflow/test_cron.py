from datetime import datetime

import pytest

from captions.errors import InputError
from pipeline.runners.kubeflow.cron import Cron


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("0 2 * * *", "0 0 2 * * *"),
        (" 30\t4  1,15 * * ", "0 30 4 1,15 * *"),
        ("*/20 9-11 * * *", "0 0,20,40 9,10,11 * * *"),
        ("0 2 * * 7", "0 0 2 * * 0"),
        ("0 2 * * 5-7", "0 0 2 * * 0,5,6"),
        ("0 2 * JAN Mon-Fri", "0 0 2 * 1 1,2,3,4,5"),
        ("0 0 29 2 *", "0 0 0 29 2 *"),
        ("@weekly", "0 0 0 * * 0"),
    ],
)
def test_cron_is_sent_with_seconds_and_plain_lists(written, sent):
    assert Cron(written).for_kubeflow == sent


@pytest.mark.parametrize(
    "written",
    ["", "0 2 * *", "0 0 2 * * *", "60 2 * * *", "0 2 L * *", "0 2 * * 5#3", "0 2 * * abc"]
    + ["*/0 * * * *", "0 2 30 2 *", "@reboot", "R 2 * * *"],
)
def test_what_kubeflow_would_misread_or_never_fire_is_refused(written):
    with pytest.raises(InputError, match="--cron"):
        Cron(written)


def test_firings():
    saturday = datetime(2024, 2, 24, 12)
    assert Cron("0 2 * * 7").firings(saturday, 2) == [
        datetime(2024, 2, 25, 2),
        datetime(2024, 3, 3, 2),
    ]
