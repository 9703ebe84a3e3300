from itertools import count

import pytest

from pipelines.utils.threads import prefetch


def test_items_come_in_order_and_an_error_comes_in_its_place():
    items = prefetch((6 // number for number in (3, 2, 0, 1)), 3)
    assert [next(items), next(items)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_no_more_is_made_than_was_asked_for():
    source = count()
    items = prefetch(source, 4)
    assert next(items) == 0
    items.close()
    assert next(source) == 5
