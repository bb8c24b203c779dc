"""A verdict as Markdown for a pull request, and as JUnit XML for CI. Neither shows a single record."""

import re
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from ulib.report.export import markdown_table, markdown_text
from ulib.report.folder import MARKS
from ulib.report.methods import as_markdown, flat, paragraph
from ulib.report.verdict import FAILED, MET, PASS, RULES

if TYPE_CHECKING:
    from ulib.report.results import Report

_DETAILS = "<details><summary>{}</summary>\n\n{}\n\n</details>"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def markdown(report: "Report") -> str:
    def listed(lines: list[str]) -> str:
        return "\n".join(f"- {_text(line)}" for line in lines)

    record = [f"{name}: {value}" for name, value in flat(report.provenance)]
    folded = {
        "Assumptions": listed(report.assumptions),
        "Limits": listed(report.notes),
        "Parameters": listed([f"{name}: {value}" for name, value in flat(report.parameters)]),
        "Date, hashes and versions": listed(record),
        "Methods": as_markdown(paragraph(report)),
    }
    parts = [
        f"{MARKS['report.md']}\n## {_text(report.title)}: {report.verdict}",
        _text(report.summary),
        listed(report.reasons),
        markdown_table(report.details[RULES]) if RULES in report.details else "",
        *(_DETAILS.format(name, text) for name, text in folded.items() if text),
        f"### What to do next\n\n{listed(report.next_steps)}" * bool(report.next_steps),
    ]
    return "\n\n".join(part for part in parts if part) + "\n"


def junit(report: "Report") -> str:
    """One test case for the verdict, which fails unless it is PASS, and one for each of its rules."""
    cases = [("verdict", "" if report.verdict == PASS else "failure", str(report.verdict), str(report))]
    for rule in report.details[RULES].itertuples() if RULES in report.details else []:
        ending = {MET: "", FAILED: "failure"}.get(rule.outcome, "skipped")
        cases.append((rule.rule, ending, f"{rule.outcome}: {rule.measured}; PASS needs {rule.needs}", ""))
    endings = [ending for _, ending, _, _ in cases]
    counts = {"tests": len(cases), "failures": endings.count("failure"), "errors": 0}
    totals = {name: str(count) for name, count in counts.items()}
    root = ElementTree.Element("testsuites", {"name": "ulib"} | totals)
    about = {"name": report.title, "skipped": str(endings.count("skipped"))}
    suite = ElementTree.SubElement(root, "testsuite", about | totals)
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in flat(report.provenance):
        ElementTree.SubElement(properties, "property", name=name, value=value)
    for name, ending, message, text in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=report.title, name=name)
        if ending:
            ElementTree.SubElement(case, ending, message=message).text = text
    ElementTree.indent(root)
    return _NOT_XML.sub("\ufffd", ElementTree.tostring(root, "utf-8", xml_declaration=True).decode()) + "\n"


def _text(line: str) -> str:
    """A user's name may start the line, where more signs are markup."""
    return re.sub(r"^(\d*)([#>+=-]|[.)](?=\s))", r"\1\\\2", markdown_text(line))
