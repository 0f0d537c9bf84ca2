"""Sockets served from inside trio's wait for I/O, and the plain loop for systems without epoll."""

import select
import socket

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from adapters.pump import attend


@pytest.fixture(params=["as installed", "without epoll"], autouse=True)
async def system(request, monkeypatch):
    if request.param == "without epoll":
        monkeypatch.delattr(select, "epoll", raising=False)


@pytest.fixture
def pair():
    near, far = socket.socketpair()
    near.setblocking(False)
    with near, far:
        yield near, far


async def test_each_piece_is_stepped_as_it_arrives_until_the_step_is_done(pair):
    near, far = pair
    seen, replies = [], iter([b"two", b"end"])

    def step(_now):
        seen.append(near.recv(100))
        far.send(next(replies, b"unread"))
        return seen[-1] == b"end"

    far.send(b"one")
    await attend(near.fileno(), step)
    await trio.sleep(0.01)
    assert (seen, near.recv(100)) == ([b"one", b"two", b"end"], b"unread")


async def test_an_error_in_a_step_goes_to_its_own_task_only(pair, nursery):
    near, far = pair
    other_near, other_far = socket.socketpair()
    with other_near, other_far:
        served = trio.Event()
        nursery.start_soon(attend, other_near.fileno(), lambda _now: served.set() or True)
        far.send(b"x")
        with pytest.raises(ZeroDivisionError):
            await attend(near.fileno(), lambda _now: 1 / 0)
        assert not served.is_set()
        other_far.send(b"x")
        await served.wait()


async def test_a_socket_that_is_always_readable_starves_no_timer_task_or_other_socket(pair):
    near, far = pair
    far.send(b"never read")
    steps = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(attend, near.fileno(), lambda _now: steps.append(1))
        await trio.sleep(0.02)
        assert await trio.to_thread.run_sync(len, steps) > 1
        nursery.cancel_scope.cancel()


async def test_a_task_that_a_step_wakes_runs_while_the_socket_stays_parked(pair):
    near, far = pair
    woken = trio.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(attend, near.fileno(), lambda _now: near.recv(1) and woken.set())
        await wait_all_tasks_blocked()
        far.send(b"x")
        with trio.move_on_after(20) as waiting:
            await woken.wait()
        nursery.cancel_scope.cancel()
    assert not waiting.cancel_called


async def test_after_a_cancel_no_step_runs_and_the_socket_is_trios_again(pair):
    near, far = pair
    steps = []
    for _ in range(2):
        with trio.move_on_after(0.01):
            await attend(near.fileno(), lambda _now: steps.append(1))
        far.send(b"x")
        await trio.lowlevel.wait_readable(near)
        assert (near.recv(100), steps) == (b"x", [])
    trio.lowlevel.notify_closing(near)


@pytest.mark.parametrize("done", [True, False])
async def test_a_step_may_cancel_its_own_task(pair, done):
    near, far = pair
    far.send(b"x")
    with trio.CancelScope() as scope:
        await attend(near.fileno(), lambda _now: scope.cancel() or done)
        await trio.lowlevel.checkpoint()
    assert scope.cancelled_caught


async def test_a_step_is_told_the_time_on_trios_clock_after_the_wait(pair, nursery):
    near, far = pair
    times = []
    nursery.start_soon(attend, near.fileno(), lambda now: times.append(now) or True)
    await wait_all_tasks_blocked()
    sent_at = trio.current_time()
    far.send(b"x")
    while not times:
        await trio.sleep(0.001)
    assert sent_at <= times[0] <= trio.current_time()
