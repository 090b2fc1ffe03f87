#!/usr/bin/env python3
"""Starts a vLLM prefill server, a decode server, and a proxy that serves through the two.

    python vllm_pair.py HuggingFaceTB/SmolLM2-135M-Instruct --prefill-gpus 0 --decode-gpus 1
    curl localhost:8000/v1/completions --json '{"prompt": "The sea is", "max_tokens": 20}'

Any other argument goes to both servers. All three listen on loopback.
"""

import argparse
import asyncio
import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from aiohttp import web


def server_command(model: str, port: int, role: str, **config: object) -> list[str]:
    """`vllm serve`, in this interpreter."""
    connector = {
        "kv_connector": "RailioConnector",
        "kv_connector_module_path": "railio.vllm",
        "kv_role": role,
    } | config
    return [
        *(sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"),
        *("--model", model, "--host", "127.0.0.1", "--port", str(port)),
        *("--kv-transfer-config", json.dumps(connector)),
    ]


def for_prefill(body: dict[str, Any]) -> dict[str, Any]:
    """The request that has a server compute a prompt, and keep its blocks for a decoder."""
    lengths = ("min_tokens", "max_completion_tokens", "stream_options")
    return {key: value for key, value in body.items() if key not in lengths} | {
        "kv_transfer_params": {"do_remote_decode": True, "do_remote_prefill": False},
        "max_tokens": 1,
        "n": 1,
        "stream": False,
    }


def proxy(prefill: str, decode: str) -> web.Application:
    """It knows nothing of railio: any of vLLM's disaggregation routers can take its place."""
    client = web.AppKey("client", aiohttp.ClientSession)

    async def with_client(app: web.Application) -> AsyncIterator[None]:
        unlimited = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(
            connector=unlimited, timeout=aiohttp.ClientTimeout()
        ) as app[client]:
            yield

    async def relay(request: web.Request, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        response = web.StreamResponse(status=answer.status)
        response.content_type = answer.content_type
        await response.prepare(request)
        async for data in answer.content.iter_any():
            await response.write(data)
        return response

    async def complete(request: web.Request) -> web.StreamResponse:
        post = request.app[client].post
        try:
            body = dict(await request.json())
        except (TypeError, ValueError):
            raise web.HTTPBadRequest(text="the body is not a JSON object\n") from None
        try:
            async with post(prefill + request.path, json=for_prefill(body)) as answer:
                if not answer.ok:
                    return await relay(request, answer)
                body["kv_transfer_params"] = (await answer.json())["kv_transfer_params"]
            async with post(decode + request.path, json=body) as answer:
                return await relay(request, answer)
        except aiohttp.ClientError as error:
            raise web.HTTPBadGateway(text=f"{error}\n") from None

    app = web.Application(client_max_size=64 << 20)
    app.cleanup_ctx.append(with_client)
    app.add_routes(web.post(path, complete) for path in ("/v1/completions", "/v1/chat/completions"))
    return app


async def is_healthy(url: str) -> bool:
    with contextlib.suppress(aiohttp.ClientError):
        async with aiohttp.request("GET", url + "/health") as answer:
            return answer.ok
    return False


async def serve(port: int, urls: list[str], servers: list[subprocess.Popen[bytes]]) -> None:
    async def pause() -> None:
        await asyncio.sleep(0.5)
        if any(server.poll() is not None for server in servers):
            sys.exit("A server has ended; its log is above.")

    while not all([await is_healthy(url) for url in urls]):
        await pause()
    # A client that hangs up then aborts its request.
    runner = web.AppRunner(proxy(*urls), handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        print(f"The pair serves at http://127.0.0.1:{port}", flush=True)
        while True:
            await pause()
    finally:
        await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("model")
    parser.add_argument("--port", type=int, default=8000, help="the proxy's")
    for side, port in ("prefill", 8100), ("decode", 8200):
        parser.add_argument(f"--{side}-port", type=int, default=port)
        parser.add_argument(f"--{side}-gpus", help="as in 0,1; their count is the server's TP size")
    given, others = parser.parse_known_args()

    shared = {"RAILIO_SECRET": secrets.token_hex(32), "VLLM_HOST_IP": "127.0.0.1"} | os.environ
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    urls, servers = [], []
    try:
        for role, port, gpus in [
            ("kv_producer", given.prefill_port, given.prefill_gpus),
            ("kv_consumer", given.decode_port, given.decode_gpus),
        ]:
            command = server_command(given.model, port, role)
            if gpus:
                # Both see every GPU, so that each can map the other's cache.
                size = str(len(gpus.split(",")))
                command += ["--device-ids", gpus, "--tensor-parallel-size", size]
            servers.append(subprocess.Popen(command + others, env=shared))
            urls.append(f"http://127.0.0.1:{port}")
        asyncio.run(serve(given.port, urls, servers))
    except KeyboardInterrupt:
        pass
    finally:
        for server in servers:
            server.terminate()
        for server in servers:
            server.wait()


if __name__ == "__main__":
    main()
