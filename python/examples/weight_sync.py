"""A trainer that is sharded by FSDP2 updates replicas that are sharded by tensor parallelism.

    torchrun --standalone --nproc-per-node 6 weight_sync.py

The first two ranks train, and each further pair is a replica. Only tickets pass through
torch.distributed. Across hosts, set RAILIO_HOST=0.0.0.0.
"""

import railio
import torch
import torch.distributed as dist
from railio import weights
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

STEPS = 3


def make_model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(63, 512), torch.nn.GELU(), torch.nn.Linear(512, 63))


def exchange(own: object) -> list:
    gathered = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, own)
    return gathered


def train(engine: railio.IOEngine, mesh: DeviceMesh, inputs: torch.Tensor) -> None:
    model = fully_shard(make_model(), mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        # The weights may change again once this block has ended, whatever a replica is doing.
        with weights.publish(engine, model.state_dict(), version=step) as publication:
            exchange(publication.ticket)
            outputs = exchange(None)[2:]
        with torch.no_grad():
            for output in outputs:
                torch.testing.assert_close(output, model(inputs))
        if dist.get_rank() == 0:
            print(f"all replicas compute what the trainer does at step {step}")


def serve(engine: railio.IOEngine, mesh: DeviceMesh, inputs: torch.Tensor) -> None:
    model = parallelize_module(make_model(), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    for step in range(STEPS):
        # While `current` is held, other replicas read from it, and the next load reuses its plan.
        current = weights.load(engine, exchange(None)[:2], model.state_dict())
        assert current.version == step
        with torch.no_grad():
            exchange(model(inputs).clone())


def main() -> None:
    dist.init_process_group("gloo")
    rank, pairs = dist.get_rank(), torch.arange(dist.get_world_size()).view(-1, 2)
    mesh = DeviceMesh("cpu", pairs, mesh_dim_names=("pair", "rank"))["rank"]
    inputs = torch.linspace(-1, 1, 4 * 63).view(4, 63)
    with railio.IOEngine(f"rank-{rank}") as engine:
        (train if rank < 2 else serve)(engine, mesh, inputs)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
