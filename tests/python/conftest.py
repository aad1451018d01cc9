"""Options and fixtures for all the Python tests."""

import warnings

import pytest

pytest.register_assert_rewrite("op_table")


def pytest_addoption(parser):
    parser.addoption("--require", metavar="MODULE", help="fail if a test is skipped for lack of it")
    parser.addoption("--op-seed", type=int, default=0, help="draw other cases for the op table")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    module = session.config.getoption("require")
    reasons = [report.longrepr[-1] for report in reporter.stats.get("skipped", [])]
    if module and any(module in reason.lower() for reason in reasons):
        reporter.write_line(f"\nTests that need {module} were skipped.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def seed(request):
    """The seed of the op table's cases. Those include infinities and NaN, so NumPy stays quiet."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield request.config.getoption("op_seed")
