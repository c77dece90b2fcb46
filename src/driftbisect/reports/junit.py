"""junit.xml: a suite for each probe, and a test for each case."""

from pathlib import Path

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from ..model import Probe, Report, Result
from ..text import last_lines
from . import words


def write(report: Report, file: Path) -> None:
    xml = JUnitXml(f"driftbisect {report.command}")
    for probe in report.probes:
        xml.add_testsuite(_suite(probe))
    if report.error:
        # A run that broke off must not look like one in which nothing failed.
        test = TestCase(report.command, "driftbisect")
        test.result = [Error(report.error, "no answer")]
        suite = TestSuite("driftbisect")
        suite.add_testcase(test)
        xml.add_testsuite(suite)
    xml.update_statistics()  # type: ignore[no-untyped-call]
    xml.write(str(file), pretty=True)


def _suite(probe: Probe) -> TestSuite:
    name = probe.name + (f", run {probe.attempt}" if probe.attempt > 1 else "")
    suite = TestSuite(name)
    for package, version in probe.versions.items():
        suite.add_property(package, version)
    tests = [_test(name, result) for result in probe.results]
    if probe.problem:
        tests.append(TestCase("install", name))
        tests[-1].result = [Skipped(probe.problem)]
    suite.add_testcases(tests)
    return suite


def _test(suite: str, result: Result) -> TestCase:
    test = TestCase(result.case, suite, round(result.seconds, 3))
    if result.outcome == "skip":
        test.result = [Skipped(result.message)]
    elif result.failed:
        message = "; ".join(filter(None, [result.message, words.measure(result)]))
        entry = (Failure if result.outcome == "mismatch" else Error)(message, result.signature)
        entry.text = last_lines(result.log, 40)
        test.result = [entry]
    return test
