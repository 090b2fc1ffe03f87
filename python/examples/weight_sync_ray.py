"""The calls of weight_sync.py between Ray actors. Only tickets pass through Ray.

python weight_sync_ray.py
"""

import railio
import ray
import torch
from railio import weights

REPLICAS, STEPS = 2, 3


@ray.remote(num_cpus=0)
class Worker:
    def __init__(self, name: str) -> None:
        self.engine = railio.IOEngine(name, host=ray.util.get_node_ip_address())
        self.model = torch.nn.Linear(256, 1024)
        self.current: weights.Publication | None = None

    def train(self, step: int) -> str:
        if self.current is not None:
            self.current.close()
        torch.nn.init.normal_(self.model.weight)
        self.current = weights.publish(self.engine, self.model.state_dict(), version=step)
        return self.current.ticket

    def update(self, ticket: str) -> int:
        self.current = weights.load(self.engine, [ticket], self.model.state_dict())
        return self.current.version

    def answer(self) -> list[float]:
        return self.model(torch.ones(256)).tolist()


def main() -> None:
    ray.init(include_dashboard=False)
    trainer = Worker.remote("trainer")
    replicas = [Worker.remote(f"replica-{number}") for number in range(REPLICAS)]
    for step in range(STEPS):
        ticket = trainer.train.remote(step)
        versions = ray.get([replica.update.remote(ticket) for replica in replicas])
        expected, *answers = ray.get([each.answer.remote() for each in [trainer, *replicas]])
        if answers != [expected] * REPLICAS:
            raise SystemExit(f"a replica differs at step {step}")
        print(f"the replicas have versions {versions}")
    ray.shutdown()


if __name__ == "__main__":
    main()
