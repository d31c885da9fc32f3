import threading
from concurrent.futures import ThreadPoolExecutor

from spanjudge.runtime.batching import in_slices


async def test_work_moves_to_a_thread_at_the_first_large_item_and_keeps_its_order():
    def work(item):
        return item, threading.current_thread() is threading.main_thread()

    with ThreadPoolExecutor(1) as threads:
        done = await in_slices(work, [1, 100, 2], lambda item: item > 10, threads)

    assert done == [(1, True), (100, False), (2, False)]
