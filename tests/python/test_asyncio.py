import asyncio
import contextlib
import gc
import os
import socket

import pytest
import railio
from support import eventually, fails


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 30))


async def started(awaitable):
    task = asyncio.ensure_future(awaitable)
    await asyncio.sleep(0.02)
    assert not task.done()
    return task


def test_everything_can_be_awaited(link):
    async def main():
        peer = await link.writer.connect(link.owner.endpoint, wait=False)
        remote = (await peer.regions(wait=False))["target"]
        session = await link.writer.session(link.local, remote, wait=False)
        lease = link.owner.lease(expect=1000)
        waiter = await started(lease)
        await asyncio.gather(
            *(session.write(i, i, 1, lease=lease.token, notify=b"") for i in range(1000))
        )
        assert len(await waiter) == 1000
        assert await session.fetch_add(4096, 1) == 0

        events = await started(link.owner.poll_async())
        await peer.notify(b"alone")
        assert [event.payload for event in await events] == [b"alone"]
        with fails("not_found"):
            await peer.region("absent", wait=False)
        await link.region.close(wait=False)

    run(main())
    assert (link.target[:1000] == link.source[:1000]).all()


def test_waiting_leaves_no_descriptor_behind(link, ends):
    async def main():
        await link.session.write(0, 0, 8)
        task = await started(ends[1].recv_async())
        ends[0].send(b"")
        await task

    run(main())
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(5):
        run(main())
    assert len(os.listdir("/proc/self/fd")) == before


def test_a_cancelled_task_ends_only_once_its_transfer_is_final(frozen):
    async def main():
        transfer = frozen.session.read(0, 0, 1 << 16)
        task = await started(transfer)
        # The owner is frozen, so the fence takes a while, and outlasts several cancellations.
        while not task.done():
            task.cancel()
            await asyncio.sleep(0.01)
        assert task.cancelled() and transfer.done and transfer.error is not None

    run(main())


def test_several_are_all_final_when_their_cancellation_arrives(frozen):
    async def main():
        work = [frozen.writer.lease(), frozen.session.read(0, 0, 1 << 16)]
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(railio.wait_all_async(work), 0.02)
        assert all(each.done and each.error for each in work)
        with fails("revoked"):
            await railio.wait_all_async(work)

    run(main())


@pytest.mark.parametrize("nested", [lambda each: each, lambda each: asyncio.wait_for(each, 99)])
def test_all_of_a_gather_are_final_before_its_caller_resumes(frozen, nested):
    async def main():
        # Their fences take 0, 20 and 300 ms.
        work = [frozen.writer.lease(), frozen.session.read(0, 0, 8), frozen.session.write(8, 8, 8)]
        both = asyncio.gather(frozen.writer.poll_async(), *map(nested, work))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(both, 0.02)
        assert all(each.done for each in work)

    run(main())


def test_many_senders_share_one_descriptor_and_wake_one_at_a_time(ends, monkeypatch):
    attempts, send = [], railio.Channel.send
    monkeypatch.setattr(railio.Channel, "send", lambda *a: attempts.append(1) or send(*a))

    async def main():
        before = len(os.listdir("/proc/self/fd"))
        messages = [bytes([i]) * 1500 for i in range(200)]
        tasks = [asyncio.create_task(ends[0].send_async(each)) for each in messages]
        await asyncio.sleep(0.02)
        assert len(os.listdir("/proc/self/fd")) < before + 5
        assert [bytes(await ends[1].recv_async()) for _ in tasks] == messages
        await asyncio.gather(*tasks)

    run(main())
    assert 200 <= len(attempts) < 1000


def test_a_cancelled_set_up_is_dropped_at_once(frozen):
    async def main():
        task = await started(frozen.peer.channel("stream", wait=False))
        task.cancel()
        await asyncio.wait([task])
        eventually(lambda: [frozen.owner.step(), frozen.writer.stats()["channels"] == 0][1])

    gc.disable()
    try:
        with frozen.owner.listen("stream"):
            run(main())
    finally:
        gc.enable()


@pytest.mark.parametrize("timeout", [0, 0.02])
def test_cancelling_revokes_a_lease(link, timeout):
    async def main():
        lease = link.owner.lease()
        await link.session.write(0, 0, 8, lease=lease.token)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(lease, timeout)
        assert lease.error.code == "revoked"

    run(main())


def test_cancelling_gives_up_a_connect():
    async def main():
        pending = engine.connect(f"127.0.0.1:{silent.getsockname()[1]}", 600, wait=False)
        task = await started(pending)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        with fails("cancelled"):
            pending.wait()

    with socket.create_server(("127.0.0.1", 0)) as silent:
        with railio.IOEngine("dialler", secret="a secret for tests") as engine:
            run(main())
        assert engine.closed


@pytest.mark.parametrize("workers", [1, 0])
def test_channels_keep_pace_with_credit(backend, workers):
    sent = [bytes([i % 256]) * 500 for i in range(300)]

    async def echo(listener):
        channel = await listener.accept_async()
        async for message in channel:
            with message:
                await channel.send_async(message.data)
        await channel.write_async(b"".join(sent))
        await channel.close(wait=False)

    async def send_all(channel):
        for message in sent:
            await channel.send_async(message)
        channel.close_send()

    async def main():
        server = asyncio.ensure_future(echo(owner.listen("echo")))
        peer = await client.connect(owner.endpoint, wait=False)
        channel = await peer.channel("echo", 4096, wait=False)
        sender = asyncio.ensure_future(send_all(channel))
        assert [bytes(await channel.recv_async()) for _ in sent] == sent
        streamed = b""
        while part := await channel.read_async():
            streamed += part
        assert streamed == b"".join(sent)
        await asyncio.gather(server, sender)

    with (
        railio.IOEngine("owner", backends=backend, workers=workers) as owner,
        railio.IOEngine("client", backends=backend) as client,
    ):
        run(main())


def test_a_cancelled_receive_loses_nothing(ends):
    async def main():
        task = await started(ends[1].recv_async())
        ends[0].send(b"kept")
        task.cancel()
        assert bytes(await ends[1].recv_async()) == b"kept"

    run(main())


def test_closing_an_engine_wakes_all_its_tasks(link, ends):
    async def main():
        listener = link.owner.listen("more")
        waits = [ends[1].recv_async(), ends[1].recv_async(), listener.accept_async()]
        tasks = [await started(each) for each in (*waits, link.owner.lease())]
        events = await started(link.owner.poll_async())
        link.owner.close()
        errors = await asyncio.gather(*tasks, return_exceptions=True)
        assert [error.code for error in errors] == ["closed"] * 4
        assert await events == []

    run(main())
