"""A table in order of time is split by time."""

import numpy as np
import pandas as pd
import pytest

from bpexp.data.encode import encode_new
from bpexp.data.load import from_arrays
from bpexp.errors import InputError

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2023-11-25", periods=100)
FRAME = pd.DataFrame({"day": DAYS, "a": RNG.normal(size=100), "b": RNG.normal(size=100)})
PRICE = RNG.normal(size=100).cumsum()
IN_TURN = [list(range(60)), list(range(60, 80)), list(range(80, 100))]


def parts(dataset, seed=0):
    split = dataset.split(seed)
    return [rows.tolist() for rows in (split.train, split.val, split.test)]


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%B %d, %Y", "%d-%b-%y", "%Y%m%d", "%Y年%m月%d日"],
)
def test_the_earliest_rows_train_however_dates_are_written(read, form):
    frame = FRAME.assign(day=DAYS.strftime(form), price=PRICE)
    dataset = read(frame.to_csv(index=False))
    assert parts(dataset, 0) == parts(dataset, 1) == IN_TURN
    assert dataset.info.splitting == "by_time" and not dataset.info.is_drawn("test")
    assert (dataset.info.order, *dataset.info.period) == ("day", frame.day[80], frame.day[99])
    assert "data.order=none" in dataset.info.notes[-1]
    newest_first = read(frame[::-1].to_csv(index=False))
    assert parts(newest_first)[2] == list(range(20))


@pytest.mark.parametrize(("step", "form"), [("Q", "%YQ%q"), ("Q", "%Y-Q%q"), ("Q", "Q%q %Y"), ("M", "%m/%Y")])
def test_quarters_and_months_are_dates(step, form):
    periods = pd.period_range("1990-07", periods=100, freq=step).strftime(form)
    assert parts(from_arrays(FRAME.assign(day=periods), PRICE)) == IN_TURN


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p"])
def test_times_within_one_day_count(form):
    times = pd.date_range("2024-01-02 08:00", periods=100, freq="7min").strftime(form)
    assert parts(from_arrays(FRAME.assign(day=times), PRICE)) == IN_TURN


def test_a_data_frames_dates_may_be_its_index_and_may_have_gaps():
    indexed = from_arrays(FRAME.set_index("day"), PRICE)
    assert parts(indexed) == IN_TURN and indexed.info.period == ("2024-02-13", "2024-03-03")
    np.testing.assert_array_equal(encode_new(indexed.info, FRAME.set_index("day")), indexed.x)
    assert parts(from_arrays(FRAME.assign(day=DAYS.where(np.arange(100) % 7 > 0)), PRICE)) == IN_TURN


def test_numbers_are_dates_under_such_a_name_and_dates_out_of_order_are_pointed_out():
    serials = FRAME.assign(day=45_000 + np.arange(100) / 2)
    assert from_arrays(serials, PRICE).info.splitting == "random"
    assert parts(from_arrays(serials.rename(columns={"day": "Order date"}), PRICE)) == IN_TURN
    assert "data.order" in " ".join(from_arrays(FRAME.assign(day=RNG.permutation(DAYS)), PRICE).info.notes)


def test_rows_of_one_day_stay_together():
    day = np.arange(100) // 7
    train, val, test = (day[rows] for rows in parts(from_arrays(FRAME.assign(day=DAYS[day]), PRICE)))
    assert train.max() < val.min() and val.max() < test.min()


def test_what_is_not_split_by_time_is_split_as_if_it_had_no_dates():
    frame = FRAME.assign(site=np.arange(100) % 10)
    test = (frame[:5].assign(a=9.5), PRICE[:5])
    for dated, settings in [
        (frame, {"order": "none"}),
        (frame.assign(day=RNG.permutation(DAYS)), {}),
        (frame, {"folds": 5}),
        (frame, {"group": "site"}),
        (frame, {"test": test}),
    ]:
        undated = from_arrays(frame.drop(columns="day"), PRICE, **settings)
        assert from_arrays(dated, PRICE, **settings).info.fingerprint == undated.info.fingerprint
    assert (
        from_arrays(frame, PRICE).info.fingerprint != from_arrays(frame, PRICE, order="none").info.fingerprint
    )


@pytest.mark.parametrize("column", ["day", "hour"])
def test_a_named_column_orders_shuffled_rows(column):
    turn = RNG.permutation(100)
    frame = FRAME.assign(day=DAYS[turn], hour=turn / 2)
    found = parts(from_arrays(frame, PRICE, order=column))
    assert [sorted(turn[rows]) for rows in found] == IN_TURN


def test_shares_and_a_test_set_go_with_a_named_column():
    assert from_arrays(FRAME, PRICE, split=[0.9, 0, 0.1]).split(0).test.tolist() == list(range(90, 100))
    dataset = from_arrays(FRAME[:50], PRICE[:50], order="day", test=(FRAME[50:], PRICE[50:]))
    assert parts(dataset) == [list(range(40)), list(range(40, 50)), list(range(50, 100))]


@pytest.mark.parametrize(
    ("day", "y", "settings", "message"),
    [
        (DAYS, np.arange(100) // 70, {}, r"(?s)none of the class 1.*data\.order=none"),
        (DAYS, PRICE, {"order": "day", "folds": 5}, "Leave one out"),
        (DAYS, PRICE, {"order": "dai"}, "Did you mean 'day'"),
        (DAYS[np.arange(100) // 50], PRICE, {"order": "day"}, "2 values: too few"),
        (["02/01/2024", "01/03/2024", "01/02/2024", "03/01/2024"] * 25, PRICE, {"order": "day"}, "the month"),
        (["spring", "autumn"] * 50, PRICE, {"order": "day"}, "day is neither"),
        ([3.5, 1.5, None, 2.5] * 25, PRICE, {"order": "day"}, "row 2 .*no time"),
    ],
)
def test_an_order_that_cannot_hold_is_refused(day, y, settings, message):
    with pytest.raises(InputError, match=message):
        from_arrays(FRAME.assign(day=day), y, **settings)
