"""What operators see: stats, metrics, the times of a transfer, and profilers' ranges."""

import subprocess
import time

import pytest
import railio
from prometheus_client.parser import text_string_to_metric_families
from support import eventually, fails


def samples_of(engine):
    """Through Prometheus's own parser, by name and the labels beside the engine's."""
    families = text_string_to_metric_families(engine.metrics())
    samples = [sample for family in families for sample in family.samples]
    found = {(s.name, *list(s.labels.values())[1:]): s.value for s in samples}
    assert len(found) == len(samples)
    return found


def test_stats_and_metrics_agree(link, backend):
    transfers = [link.session.write(0, 0, 1234), link.session.read(0, 0, 66)]
    railio.wait_all(transfers)
    with fails("invalid_argument"):
        link.session.write(0, 0, 1 << 30)
    with fails("revoked"):
        link.session.write(0, 0, 1, lease="unknown").wait()
    stats, samples = link.writer.stats(), samples_of(link.writer)

    assert stats["errors"] == {"invalid_argument": 1, "revoked": 1}
    assert [samples["railio_errors_total", code] for code in ("revoked", "stale")] == [1, 0]
    [rail] = stats["rails"]
    path, where = rail["paths"]["packed"], (backend, backend, "packed")
    assert (path["bytes"], path["transfers"], rail["state"]) == (1300, 2, "working")
    assert samples["railio_rail_bytes_total", backend, backend] == 1300
    assert samples["railio_path_bytes_total", *where] == 1300
    assert samples["railio_rail_state", backend, backend, "working"] == 1
    for part in "queued", "moving":
        times = [getattr(transfer.times, part) for transfer in transfers]
        assert path[part]["sum"] == pytest.approx(sum(times))
        assert sum(path[part]["buckets"].values()) == 2
        name = f"railio_path_{part}_seconds"
        assert samples[f"{name}_count", *where] == 2
        buckets = {float(k[-1]): n for k, n in samples.items() if k[0] == f"{name}_bucket"}
        assert len(buckets) == 27
        assert all(count == sum(t <= bound for t in times) for bound, count in buckets.items())


def test_a_transfer_is_queued_until_some_of_it_leaves(frozen):
    first = frozen.session.write(0, 0, 8, lease="token", notify=b"")
    second = frozen.session.write(8, 8, 8, lease="token")
    eventually(lambda: frozen.writer.stats()["transfers_moving"] == 1)
    stats = frozen.writer.stats()
    assert (stats["transfers_queued"], stats["rails"][0]["chunks_in_flight"]) == (1, 1)
    assert stats["peer_states"][0]["transfers"] == 2 and first.times is None
    time.sleep(0.05)
    eventually(lambda: [frozen.owner.step(), first.done and second.done][1])
    assert first.times.moving >= 0.05
    assert second.times.queued >= 0.05 and second.times.moving == 0
    stats = frozen.writer.stats()
    assert stats["transfers_queued"] == stats["transfers_moving"] == 0


def test_a_peer_falls_silent_and_is_lost():
    with (
        railio.IOEngine("frozen", workers=0) as owner,
        railio.IOEngine("watcher", peer_timeout=1) as watcher,
    ):
        connecting = watcher.connect(owner.endpoint, wait=False)
        eventually(lambda: [owner.step(), connecting.done][1])
        [ours], [theirs] = watcher.stats()["peer_states"], owner.stats()["peer_states"]
        assert (ours["name"], ours["id"], ours["outbound"]) == ("frozen", owner.id, True)
        assert (theirs["outbound"], theirs["state"]) == (False, "connected")
        eventually(lambda: any(p["state"] != "connected" for p in watcher.stats()["peer_states"]))
        eventually(lambda: watcher.stats()["peers_lost"] == 1)
        assert (watcher.stats()["peer_states"], watcher.stats()["unread_events"]) == ([], 1)


def test_an_idle_peer_is_not_silent(engine):
    with railio.IOEngine("idle", peer_timeout=2.5) as idle:
        idle.connect(engine.endpoint)
        for _ in range(30):
            time.sleep(0.05)
            assert idle.stats()["peer_states"][0]["state"] == "connected"


def test_any_name_makes_a_label(engine):
    with railio.IOEngine('a"b\\c\né') as odd:
        odd.connect(engine.endpoint)
        key = "railio_peer_state", 'a"b\\c\n%C3%A9', f"{odd.id:016x}", "inbound", "connected"
        eventually(lambda: samples_of(engine).get(key) == 1)


@pytest.mark.parametrize(
    ("name", "file", "start", "stop"),
    [
        ("roctx", "librocprofiler-sdk-roctx.so.1", "roctxRangeStartA", "roctxRangeStop"),
        ("NVTX", "libnvtx3interop.so.1", "nvtxRangeStartA", "nvtxRangeEnd"),
    ],
)
def test_each_transfer_is_a_range(python, tmp_path, name, file, start, stop):
    source = f"""
    #include <stdio.h>
    unsigned long {start}(const char* name) {{ static int id; puts(name); return ++id; }}
    void {stop}(unsigned long id) {{ printf("end %lu\\n", id); }}
    """
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / file, f"-Wl,-soname,{file}"]
    subprocess.run(command, input=source, text=True, check=True)
    program = f"""
    import ctypes, railio
    ctypes.CDLL("{tmp_path / file}")
    a, b = railio.IOEngine("a", trace="{name}"), railio.IOEngine("b")
    region = b.register(bytearray(64))
    session = a.session(a.register(bytearray(64)), a.attach(region.descriptor))
    session.read(0, 0, 48).wait()
    session.peer.notify().wait()
    """
    assert python(program) == "railio read 48 B from b\nend 1\nrailio message to b\nend 2\n"


def test_a_wrong_tracer_is_an_error():
    with fails("invalid_argument", "option trace"):
        railio.IOEngine("a", trace="dtrace")


def test_a_server_sees_its_own_load(link, backend):
    railio.wait_all([link.session.write(0, 0, 1234), link.session.read(0, 0, 66)])
    stats, samples = link.owner.stats(), samples_of(link.owner)
    (rail,), (peer,) = stats["rails"], stats["peer_states"]
    for part in rail, peer:
        assert (part["served_bytes"], part["served_transfers"]) == (1300, 2)
    assert rail["state"] == "working" and rail["inbound_lanes"] > 0
    assert samples["railio_rail_served_bytes_total", backend, rail["name"]] == 1300
    assert samples["railio_build_info", railio.__version__] == 1
    assert (stats["version"], stats["registered_bytes"]) == (railio.__version__, link.target.size)
    link.region.close()
    assert link.owner.stats()["registered_bytes"] == 0


def test_several_engines_give_one_page(link):
    with railio.IOEngine("owner") as namesake:
        engines = [link.owner, link.writer, namesake, namesake]
        families = list(text_string_to_metric_families(railio.metrics(engines)))
        assert len({family.name for family in families}) == len(families)
        series = [(s.name, *s.labels.items()) for family in families for s in family.samples]
        assert len(set(series)) == len(series)
        assert [each[0] for each in series].count("railio_regions") == 3
        assert f'engine_id="{namesake.id:016x}"' in railio.metrics()


def test_an_unknown_variable_gets_a_warning_with_the_nearest_name(monkeypatch, caplog):
    monkeypatch.setenv("RAILIO_EXCLUDE_NIC", "private")
    monkeypatch.setenv("RAILIO_WORKERS", "1")
    railio.IOEngine("engine").close()
    (line,) = eventually(lambda: caplog.messages)
    assert "RAILIO_EXCLUDE_NIC is no option" in line and "nearest is RAILIO_EXCLUDE_NICS" in line
    assert "private" not in line


def test_the_reports_on_the_node_are_those_of_the_command(engine):
    assert railio.topology()["format"] == 1
    report = railio.doctor(engine.endpoint, backends=["tcp"])
    assert report["format"] == 1 and "alone" in str(report)
    for options in {"wrkers": 1}, {"workers": "many"}:
        with pytest.raises(railio.Error, match=r"(?i)wo?rkers"):
            railio.doctor(**options)
