"""Runs a model's prefill in one process and its decode in another. It needs transformers.

    python prefill_decode.py "The capital of France is"

The decoder owns a paged KV pool, and leases pages of it for each request. The prefiller writes each
layer as soon as it is computed. The first token rides on the notification, and the decoder streams
the rest back over a channel.
"""

import argparse
import contextlib
import functools
import json
import multiprocessing
import random
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import railio
import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGES, PAGE_TOKENS = 32, 16


def load_model() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def send(channel: railio.Channel, **fields: object) -> None:
    channel.send(json.dumps(fields).encode())


def receive(channel: railio.Channel) -> Any:
    message = channel.recv()
    return None if message is None else json.loads(bytes(message))


class Pool:
    """For each layer, a tensor of [page, token, K or V, head, dimension]."""

    def __init__(self, engine: railio.IOEngine, config: Any) -> None:
        shape = PAGES, PAGE_TOKENS, 2, config.num_key_value_heads, config.head_dim
        self.layers = [torch.zeros(shape) for _ in range(config.num_hidden_layers)]
        self.regions = [
            engine.register(layer, name=f"kv.{i}", leased=True)
            for i, layer in enumerate(self.layers)
        ]
        self.page_bytes = self.layers[0][0].nbytes
        # A server's free list is soon out of order.
        self._free = random.sample(range(PAGES), PAGES)

    @contextlib.contextmanager
    def pages(self, tokens: int) -> Iterator[list[int]]:
        taken = [self._free.pop() for _ in range(pages_for(tokens))]
        try:
            yield taken
        finally:
            self._free += reversed(taken)

    def scope(self, pages: list[int]) -> railio.Scope:
        return railio.Scope(self.regions, railio.Pages(pages, self.page_bytes))

    def store(self, layer: int, pages: list[int], keys: torch.Tensor, values: torch.Tensor) -> None:
        rows = torch.stack((keys[0], values[0])).permute(2, 0, 1, 3)
        for page, part in zip(pages, rows.split(PAGE_TOKENS), strict=True):
            self.layers[layer][page, : len(part)] = part

    def load(self, pages: list[int], tokens: int) -> Any:
        cache = transformers.DynamicCache()
        for number, layer in enumerate(self.layers):
            keys, values = layer[pages].flatten(0, 1)[:tokens].permute(1, 2, 0, 3)
            cache.update(keys[None], values[None], number)
        return cache


@torch.no_grad()
def next_token(model: Any, tokens: list[int], cache: Any) -> int:
    # The cache goes by position, since its name differs between releases of transformers.
    return int(model(torch.tensor([tokens]), None, None, cache).logits[0, -1].argmax())


def decode(announce: Connection, backend: str | None) -> None:
    """Serves one prefiller's requests, one after another."""
    model = load_model()
    with railio.IOEngine("decode", backends=backend) as engine:
        pool = Pool(engine, model.config)
        listener = engine.listen("requests")
        announce.send(engine.endpoint)
        channel = listener.accept()
        while request := receive(channel):
            # The lease ends before the pages are freed, so their next user is safe from this one.
            with (
                pool.pages(request["length"]) as pages,
                engine.lease(ttl=120, scope=pool.scope(pages)) as lease,
            ):
                send(channel, lease=lease.token, pages=pages)
                if receive(channel) != {"wanted": True}:
                    continue
                [note] = lease.wait()
                token = int(note.payload)
                cache = pool.load(pages, request["length"])
            for _ in range(request["count"] - 1):
                token = next_token(model, [token], cache)
                send(channel, token=token)


class Prefiller:
    def __init__(self, engine: railio.IOEngine, model: Any, endpoint: str) -> None:
        self.model = model
        self.pool = Pool(engine, model.config)
        self.peer = engine.connect(endpoint)
        remote = self.peer.regions()
        names = [f"kv.{i}" for i in range(len(self.pool.regions))]
        self.session = engine.session(self.pool.regions, [remote[name] for name in names])
        self.channel = self.peer.channel("requests")

    def ask(self, prompt: list[int], count: int) -> dict[str, Any]:
        """Gives the decoder's grant: a lease, and its pages."""
        send(self.channel, length=len(prompt), count=count)
        grant: dict[str, Any] = receive(self.channel)
        return grant

    def write_layer(self, layer: int, pages: list[int], grant: dict[str, Any]) -> railio.Transfer:
        size = self.pool.page_bytes
        return self.session.write_pages(
            railio.Pages(pages, size),
            railio.Pages(grant["pages"], size),
            size,
            regions=[layer],
            lease=grant["lease"],
        )

    def prefill(self, prompt: list[int], pages: list[int], on_layer: Callable[[int], Any]) -> int:
        cache = transformers.DynamicCache()

        def computed(layer: int, *_: object) -> None:
            self.pool.store(layer, pages, cache.layers[layer].keys, cache.layers[layer].values)
            on_layer(layer)

        with contextlib.ExitStack() as hooks:
            for layer, module in enumerate(self.model.model.layers):
                hooks.enter_context(
                    module.register_forward_hook(functools.partial(computed, layer))
                )
            return next_token(self.model, prompt, cache)

    def abort(self) -> None:
        """Has the decoder take back the pages of the request that it granted last."""
        send(self.channel, wanted=False)

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        grant = self.ask(prompt, count)
        with self.pool.pages(len(prompt)) as pages:
            first = self.prefill(prompt, pages, lambda layer: self.write_layer(layer, pages, grant))
            send(self.channel, wanted=True)
            # It follows every transfer under the lease, and fails if one of them has.
            self.peer.notify(str(first).encode(), lease=grant["lease"]).wait()
        yield first
        for _ in range(count - 1):
            yield receive(self.channel)["token"]


@contextlib.contextmanager
def disaggregated(model: Any, backend: str | None = None) -> Iterator[Prefiller]:
    processes = multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe(duplex=False)
    decoder = processes.Process(target=decode, args=(theirs, backend), daemon=True)
    decoder.start()
    theirs.close()
    with railio.IOEngine("prefill", backends=backend) as engine:
        prefiller = Prefiller(engine, model, ours.recv())
        with prefiller.channel:
            yield prefiller
        decoder.join()


def main() -> None:
    parser = argparse.ArgumentParser(description="Prefills here, and decodes in another process.")
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--backend", choices=["rdma", "shm", "tcp"])
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer.encode(arguments.prompt)
    if not 0 < len(prompt) <= PAGES * PAGE_TOKENS:
        parser.error(f"the prompt must have 1 to {PAGES * PAGE_TOKENS} tokens")
    with disaggregated(load_model(), arguments.backend) as prefiller:
        print(arguments.prompt, end="")
        for token in prefiller.generate(prompt, arguments.tokens):
            print(tokenizer.decode(token), end="", flush=True)
        print(f"\n[{prefiller.session.explain()}]")


if __name__ == "__main__":
    main()
