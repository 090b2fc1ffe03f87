import pytest

pytest.register_assert_rewrite("command")

MESON_SKIP = 77


def pytest_sessionfinish(session, exitstatus):
    """Tells Meson that a run was skipped if all its tests were, which pytest counts as a pass."""
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if exitstatus == pytest.ExitCode.OK and "skipped" in outcomes and "passed" not in outcomes:
        session.exitstatus = MESON_SKIP
