# SPDX-License-Identifier: MIT
"""A plug-in with which pytest reports each case in TAP, for selftests/runner/tally.awk."""

import faulthandler
import os
import signal

import pytest


def pytest_configure(config):
    config.pluginmanager.register(Tap())
    # The runner ends a file that is out of time by SIGTERM. Show where its threads are then.
    faulthandler.register(signal.SIGTERM, chain=True)
    os.register_at_fork(after_in_child=lambda: faulthandler.unregister(signal.SIGTERM))


def say(text):
    # A case may have left a line of its own unfinished.
    print(f"\n{text}", flush=True)


def skip_reason(report):
    if hasattr(report, "wasxfail"):
        return f"known to fail: {report.wasxfail}"
    return " ".join(report.longrepr[2].removeprefix("Skipped: ").split())


class Tap:
    def __init__(self):
        self.count = 0
        self.reports = []  # of the running case: its set-up, its call, its subtests, its clean-up

    def verdict(self, name, reports):
        self.count += 1
        failed = [report for report in reports if report.failed]
        skipped = [report for report in reports if report.skipped]
        for report in failed:
            say("\n".join(f"# {line}" for line in report.longreprtext.splitlines()))
        if failed:
            say(f"not ok {self.count} {name}")
        elif skipped:
            say(f"ok {self.count} {name} # SKIP {skip_reason(skipped[0])}")
        else:
            say(f"ok {self.count} {name}")

    def pytest_collectreport(self, report):
        if not report.passed:
            self.verdict("all", [report])

    def pytest_collection_finish(self, session):
        say(f"1..{self.count + len(session.items)}")

    def pytest_runtest_logstart(self, nodeid):
        # The tally drops the first line, and shows the second if the case fails or never ends.
        say(f"#  RUN  \n# {nodeid}")
        self.reports = []

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def pytest_runtest_logfinish(self, nodeid):
        self.verdict(nodeid.partition("::")[2], self.reports)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report):
        """No dots."""
        return report.outcome if report.when == "call" else "", "", ""

    def pytest_sessionfinish(self, session):
        """A file that is skipped as a whole has not failed."""
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self.count:
            session.exitstatus = pytest.ExitCode.OK
