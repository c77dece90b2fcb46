"""Writes junit.xml, with a suite for each probe or comparison, and a test for each case."""

from pathlib import Path

from junitparser import Attr, Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from driftbisect.model.report import Probe, Report, Verdict
from driftbisect.model.result import Result
from driftbisect.reports import evidence, phrases


class LocatedTest(TestCase):
    """A test that names its file, which is where GitHub puts the annotation."""

    file = Attr()


def write(report: Report, file: Path) -> None:
    xml = JUnitXml(f"driftbisect {report.command}")
    for verdict in report.verdicts:
        xml.add_testsuite(_comparison(verdict, report))
    # In a comparison only differences fail, so its probes are left out.
    for probe in report.probes:
        if not probe.comparison:
            xml.add_testsuite(_suite(probe, report.lists_results))
    if report.error:
        # A run that broke off must not look like one in which nothing failed.
        test = TestCase(report.command, "driftbisect")
        test.result = [Error(report.error, "no answer")]
        suite = TestSuite("driftbisect")
        suite.add_testcase(test)
        xml.add_testsuite(suite)
    xml.update_statistics()  # type: ignore[no-untyped-call]
    xml.write(str(file), pretty=True)


def _comparison(verdict: Verdict, report: Report) -> TestSuite:
    """Build a suite with a test for the verdict, each difference, and all that was not judged."""
    tests = [TestCase("verdict", verdict.name)]
    if not verdict.safe:
        tests[0].result = [
            Failure(verdict.text) if verdict.judged else Error(verdict.text, "not judged")
        ]
    for difference in report.differences:
        if difference.comparison != verdict.name:
            continue
        blamed = [phrases.headline(f) for f in report.findings if difference.case in f.cases]
        message = "; ".join([phrases.difference(difference), *blamed])
        tests.append(TestCase(difference.case, verdict.name))
        if difference.blocks:
            tests[-1].result = [Failure(message, difference.kind)]
        elif difference.accepted:
            tests[-1].result = [Skipped(message)]
    for found in report.not_judged:
        if found.comparison == verdict.name:
            tests.append(TestCase(found.case, verdict.name))
            tests[-1].result = [Skipped(f"not judged: {found.reason}")]
    for entry in report.coverage:
        if entry.comparison == verdict.name and entry.computes and not entry.exercised:
            tests.append(TestCase(f"package {entry.package}", verdict.name))
            message = evidence.status(entry)
            tests[-1].result = [
                Error(message, "not judged") if entry.untested else Skipped(message)
            ]
    suite = TestSuite(verdict.name)
    suite.add_testcases(tests)
    return suite


def _suite(probe: Probe, must_install: bool) -> TestSuite:
    """Build a probe's suite. A search may step around a stack that cannot be installed."""
    name = probe.label
    suite = TestSuite(name)
    for package, version in probe.versions.items():
        suite.add_property(package, version)
    tests = [_test(name, result) for result in probe.results]
    if probe.problem:
        install = TestCase("install", name)
        install.result = [Error(probe.problem) if must_install else Skipped(probe.problem)]
        tests.append(install)
    suite.add_testcases(tests)
    return suite


def _test(suite: str, result: Result) -> TestCase:
    test = LocatedTest(result.case, suite, round(result.seconds, 3))
    if result.check.file:
        test.file = result.check.file
    message = "; ".join(filter(None, [phrases.detail(result), phrases.measure(result)]))
    if result.outcome == "skip" or result.known:
        test.result = [Skipped(message)]
    elif result.unexpected:
        kind = Error if result.outcome in ("crash", "hang") else Failure
        entry = kind(message, result.signature)
        entry.text = result.log
        test.result = [entry]
    return test
