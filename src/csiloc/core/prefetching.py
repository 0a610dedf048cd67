"""An iterator that is advanced in a second thread."""

from collections.abc import Iterator
from itertools import islice


def prefetch_items[T](items: Iterator[T], unthreaded_count: int) -> Iterator[T]:
    """Yield `items`, none of which is None, while a thread computes the next one.

    A job of up to `unthreaded_count` items takes less time than a thread would save, and starts none.
    """
    yield from islice(items, unthreaded_count)
    if (item := next(items, None)) is None:
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        while item is not None:
            following = pool.submit(next, items, None)
            yield item
            item = following.result()
