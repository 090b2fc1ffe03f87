"""railio.weights on PyTorch: DTensors, a real model, Ray, and a running vLLM server."""

import os
import subprocess
import sys
import textwrap

import pytest
import railio
import safetensors.torch
import torch
import transformers
from railio import weights
from servers import EXAMPLES, MODEL, SECRET, Server, prompt, with_entry_points

VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def torchrun(ranks, script):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", script]
    return subprocess.check_output(command, env=os.environ | VARIABLES, text=True, timeout=600)


@pytest.fixture
def engines():
    with railio.IOEngine("trainer") as trainer, railio.IOEngine("replica") as replica:
        yield trainer, replica


def test_tensors_keep_their_types_and_strides(engines, tmp_path):
    source = {str(t): torch.randn(5, 6).to(t) for t in (torch.bfloat16, torch.float8_e4m3fn)}
    source["weight"] = torch.nn.Parameter(torch.randn(6, 5))
    safetensors.torch.save_file(source, tmp_path / "model.safetensors")
    publication = weights.publish(engines[0], source)
    for origin in publication.ticket, tmp_path:
        target = {name: torch.zeros(x.shape[::-1], dtype=x.dtype).T for name, x in source.items()}
        first = weights.load(engines[1], origin, target)
        assert all(torch.equal(x.float(), source[name].float()) for name, x in target.items())
        with pytest.raises(railio.Error, match="is float16 .* here, and bfloat16"):
            weights.load(engines[1], origin, {"torch.bfloat16": torch.zeros(5, 6).half()})
        # The same object, with other memory.
        target["weight"].data = torch.zeros(6, 5)
        weights.load(engines[1], origin, target)
        assert torch.equal(target["weight"], source["weight"]) and first.closed


@pytest.mark.parametrize("count", [1, 5000])
def test_a_published_tensor_cannot_lose_its_memory(engines, count):
    tensors = {str(number): torch.ones(3) for number in range(count)}
    with weights.publish(engines[0], tensors), pytest.raises(RuntimeError, match="resiz"):
        tensors["0"].untyped_storage().resize_(0)
    z = torch.ones(3, dtype=torch.cfloat)
    with weights.publish(engines[0], {"bad": z}) as kept:
        assert not kept.closed
    for bad in (
        torch.ones(3, device="meta"),
        torch.ones(3).to_sparse(),
        z.conj(),
    ):
        with pytest.raises(railio.Error, match="tensor 'bad'"):
            weights.publish(engines[0], {"bad": bad})


def test_a_real_model_under_fsdp2_and_tensor_parallelism_updates_other_shardings(tmp_path):
    program = f"""
    import railio, torch, torch.distributed as dist, transformers
    from railio import weights
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Shard, distribute_tensor, parallel

    def make():
        return transformers.AutoModelForCausalLM.from_pretrained(
            {MODEL!r}, dtype=torch.float32, num_hidden_layers=2
        )

    def gather(own):
        gathered = [None] * 4
        dist.all_gather_object(gathered, own)
        return gathered

    dist.init_process_group("gloo")
    rank, engine = dist.get_rank(), railio.IOEngine("rank")
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    trainer, tokens = make(), torch.arange(100, 116)[None]
    columns, rows = parallel.ColwiseParallel, parallel.RowwiseParallel
    for layer in trainer.model.layers:
        plan = dict(gate_proj=columns(), up_proj=columns(), down_proj=rows())
        parallel.parallelize_module(layer.mlp, mesh["tp"], plan)
    # It divides by neither axis.
    trainer.odd = parallel.parallelize_module(torch.nn.Linear(3, 11), mesh["tp"], columns())
    fully_shard(trainer, mesh=mesh["dp"])
    with torch.no_grad():
        for parameter in trainer.parameters():
            parameter.mul_(1.25)
    state = trainer.state_dict()
    publication = weights.publish(engine, state, version=1)
    tickets = gather(publication.ticket)

    whole = make()
    before = whole(tokens).logits
    current = weights.load(engine, tickets, whole.state_dict())
    sharded = {{
        name: distribute_tensor(torch.zeros(x.shape), mesh, [Shard(x.ndim - 1), Shard(0)])
        for name, x in state.items()
    }}
    weights.load(engine, tickets, sharded)
    dist.barrier()
    publication.close()
    for name, x in state.items():
        assert torch.equal(x.full_tensor(), sharded[name].full_tensor()), name
    assert all(torch.equal(state[name].full_tensor(), x) for name, x in whole.state_dict().items())
    with torch.no_grad():
        # Tensor parallelism adds in another order.
        torch.testing.assert_close(whole(tokens).logits, trainer(tokens).logits, atol=5e-3, rtol=0)
        assert (whole(tokens).logits - before).abs().max() > 1
    print("equal")
    dist.destroy_process_group()
    """
    (tmp_path / "ranks.py").write_text(textwrap.dedent(program))
    assert torchrun(4, tmp_path / "ranks.py").count("equal") == 4


def test_the_example_runs_under_torchrun():
    assert "trainer does at step 2" in torchrun(6, EXAMPLES / "weight_sync.py")


def test_the_example_runs_on_ray():
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    command = [sys.executable, EXAMPLES / "weight_sync_ray.py"]
    output = subprocess.check_output(command, env=os.environ | variables, text=True, timeout=600)
    assert "versions [2, 2]" in output


def test_a_running_server_takes_new_weights(tmp_path, monkeypatch):
    from railio.vllm.weights import RailioTrainerInitInfo
    from vllm.distributed.weight_transfer import base, clients, factory

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * parameter.std() / 5)
    model.save_pretrained(tmp_path / "trained")
    variables = with_entry_points(tmp_path) | {"VLLM_SERVER_DEV_MODE": "1"}
    flags = "--no-enable-prefix-caching", '--weight-transfer-config={"backend": "railio"}'
    bodies = [prompt(seed, 40) for seed in range(3)]
    with (
        Server(tmp_path, None, *flags, variables=variables) as server,
        Server(tmp_path, None, f"--tokenizer={MODEL}", model=tmp_path / "trained") as reference,
    ):
        server.ready()
        reference.ready()
        expected = [reference.tokens(body) for body in bodies]
        assert [server.tokens(body) for body in bodies] != expected

        client = clients.HTTPVLLMWeightSyncClient(f"http://127.0.0.1:{server.port}")
        sent, update = [], client.update_weights
        client.update_weights = lambda info: sent.append(info) or update(info)
        source, info = (
            base.ModuleSource(model),
            RailioTrainerInitInfo(100 << 20, rank=0, keep_registered=True),
        )
        start = factory.WeightTransferTrainerFactory.trainer_init
        with pytest.raises(ValueError, match="RAILIO_SECRET"):
            start(info, client=client, source=source)
        monkeypatch.setenv("RAILIO_SECRET", SECRET)
        trainer = start(info, client=client, source=source)
        # An update that ends within a fused layer must leave nothing behind for the next.
        client.start_weight_update()
        with railio.IOEngine("broken") as engine:
            parts = {"model.layers.0.self_attn.q_proj.weight": torch.ones(576, 576)}
            parts["model.no_such.weight"] = torch.ones(1)
            with weights.publish(engine, parts) as broken, pytest.raises(OSError, match="500"):
                update({"tickets": [broken.ticket]})
        norm = model.model.norm.weight.data
        for is_trained in True, False, True:
            trainer.send_weights()
            assert ([server.tokens(body) for body in bodies] == expected) == is_trained
            norm.neg_()
        trainer.shutdown()
        # After the address comes the incarnation, and no key.
        assert sent[0]["tickets"][0].split("://")[1].count("/") == 1 and SECRET not in str(sent)
