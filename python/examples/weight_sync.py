"""A trainer pushes 500 tensors to several replicas, in one transfer for each.

A replica opens a lease when it can pause. Once that has ended, well or badly, the trainer no longer
touches its weights. PyTorch tensors, on the host or a GPU, register as these arrays do.
"""

import multiprocessing
import zlib
from multiprocessing.connection import Connection

import numpy as np
import railio
from numpy.typing import NDArray

TENSORS, REPLICAS, STEPS = 500, 3, 3
Weights = dict[str, NDArray[np.float32]]


def make_weights() -> Weights:
    return {f"layer.{i}": np.zeros((1 + i % 50, 256), np.float32) for i in range(TENSORS)}


def checksum(weights: Weights) -> int:
    return sum(zlib.crc32(tensor.data) for tensor in weights.values())


def replica(number: int, trainer: Connection) -> None:
    weights = make_weights()
    with railio.IOEngine(f"replica-{number}") as engine:
        regions = [engine.register(tensor, name, leased=True) for name, tensor in weights.items()]
        trainer.send(engine.endpoint)
        for _ in range(STEPS):
            lease = engine.lease(ttl=60, scope=railio.Scope(regions))
            trainer.send(lease.token)
            [note] = lease.wait()
            trainer.send((note.payload.decode(), checksum(weights)))
        print(f"replica {number} has all {len(regions)} tensors of {note.payload.decode()}")
        # Closing now could cut off the trainer's confirmation.
        trainer.recv()


def main() -> None:
    processes = multiprocessing.get_context("spawn")
    replicas = []
    for number in range(REPLICAS):
        ours, theirs = processes.Pipe()
        processes.Process(target=replica, args=(number, theirs)).start()
        theirs.close()
        replicas.append(ours)

    weights = make_weights()
    chance = np.random.default_rng(0)
    with railio.IOEngine("trainer") as engine:
        local = [engine.register(tensor, access="local") for tensor in weights.values()]
        sessions = []
        for pipe in replicas:
            remote = engine.connect(pipe.recv()).regions()
            sessions.append(engine.session(local, [remote[name] for name in weights]))
        # Each tensor is one page, whose size is that of its pair.
        whole, sizes = railio.Pages([0], stride=0), [region.size for region in local]

        for step in range(STEPS):
            for tensor in weights.values():
                tensor += chance.standard_normal(tensor.shape, np.float32)
            version = f"step {step}"
            railio.wait_all(
                session.write_pages(whole, whole, sizes, lease=pipe.recv(), notify=version.encode())
                for session, pipe in zip(sessions, replicas, strict=True)
            )
            if any(pipe.recv() != (version, checksum(weights)) for pipe in replicas):
                raise SystemExit(f"a replica's weights differ at {version}")
        for pipe in replicas:
            pipe.send("done")


if __name__ == "__main__":
    main()
