"""Options and fixtures for all the Python tests."""

import warnings

import pytest

import tenon as tn

pytest.register_assert_rewrite("op_table", "compile_support")

from op_table.dtypes import Under  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--require",
        metavar="WHAT",
        action="append",
        help="fail if a test is skipped for lack of it",
    )
    parser.addoption("--device", default="cpu", help="run the tests marked any_device there")
    parser.addoption("--op-seed", type=int, default=0, help="draw other cases for the op table")


def pytest_configure(config):
    config.addinivalue_line("markers", "any_device: it runs on the device that --device names")
    config.addinivalue_line("markers", "main_memory: it does not, though its module does")
    config.addinivalue_line("markers", "only_on(*kinds): it is about these kinds of device")
    Under.device = tn.device(config.getoption("device"))
    tn.check_device(Under.device)


def is_for(item, device):
    if only := item.get_closest_marker("only_on"):
        return device.type in only.args
    anywhere = item.get_closest_marker("any_device") and not item.get_closest_marker("main_memory")
    return device == "cpu" or anywhere


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if is_for(item, Under.device)]


@pytest.fixture(autouse=True)
def device():
    """The device under test, where new tensors are made. No test may leave an error on it."""
    with Under.device:
        yield Under.device
    tn.synchronize(Under.device)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    reasons = [report.longrepr[-1] for report in reporter.stats.get("skipped", [])]
    for module in session.config.getoption("require") or []:
        if any(module in reason.lower() for reason in reasons):
            reporter.write_line(f"\nTests that need {module} were skipped.", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def seed(request):
    """The seed of the op table's cases. Those include infinities and NaN, so NumPy stays quiet."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield request.config.getoption("op_seed")
