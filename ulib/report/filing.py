"""A verdict as plain text, as Markdown for a pull request, and as JUnit XML for CI. None shows a record."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from xml.etree import ElementTree

from ulib.report import wording
from ulib.report.contents import Contents
from ulib.report.display import label
from ulib.report.export import markdown_table, markdown_text
from ulib.report.folder import MARKS
from ulib.report.glossary import terms_in
from ulib.report.methods import as_markdown, flat, paragraph
from ulib.report.verdict import FAILED, MET, PASS, Rule

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def plain_text(report: Contents) -> str:
    """What `print(report)` shows."""
    lines = [f"{report.title}: {report.verdict}" if report.verdict else report.title]
    if report.subject:
        lines.append(f"Audited: {report.subject}")
    if report.summary:
        lines += ["", report.summary]
    reasons = [f"  - {reason}" for reason in wording.further_reasons(report) + _other_verdicts(report)]
    steps = [f"  {number}. {step}" for number, step in enumerate(report.next_steps, start=1)]
    if decided := wording.decision(report):
        lines += ["", f"{decided.heading}:", f"  {decided.question} {decided.answer}."]
        lines += [f"  {line}" for line in (decided.reason, decided.comparison) if line]
        sections = {"What to do next": steps, "Further findings": reasons}
    else:
        lines += reasons
        sections = {"What to do next": steps}
    for heading, section in sections.items():
        if section:
            lines += ["", f"{heading}:", *section]
    return "\n".join(lines)


def markdown(report: Contents) -> str:
    parts = [f"{MARKS['report.md']}\n## {markdown_text(report.title)}: {report.verdict}"]
    if report.subject:
        parts.append(f"Audited: {markdown_text(report.subject)}")
    parts.append(_sentence(report.summary))
    if decided := wording.decision(report):
        asked = f"**{decided.heading}:** {_sentence(decided.question)} **{decided.answer}.**"
        parts += [f"{asked} {_sentence(decided.reason)}".strip(), _sentence(decided.comparison)]
    rules = wording.all_rules(report)
    sections = {
        "What to do next": _listed(report.next_steps),
        "Further findings": _listed(wording.further_reasons(report) + _other_verdicts(report)),
        "Rules of the verdict": markdown_table(wording.readable_rules(rules)) if rules else "",
    }
    parts += [f"### {heading}\n\n{text}" for heading, text in sections.items() if text]
    terms = terms_in("\n".join([*parts, *report.assumptions, *report.notes]))
    folded = {
        "Assumptions": _listed(report.assumptions),
        "Limits": _listed(report.notes),
        "Terms used here": "\n".join(f"- {term.name}: {markdown_text(term.meaning)}" for term in terms),
        "Parameters": _listed(f"{name}: {value}" for name, value in flat(report.parameters)),
        "Date, hashes and versions": _listed(f"{name}: {value}" for name, value in flat(report.provenance)),
        "Methods": as_markdown(paragraph(report)),
    }
    for heading, text in folded.items():
        if text:
            parts.append(f"<details><summary>{heading}</summary>\n\n{text}\n\n</details>")
    return "\n\n".join(part for part in parts if part) + "\n"


class _TestCase(NamedTuple):
    name: str
    ending: str | None  # "failure", "skipped", or None if it passed
    message: str
    text: str  # GitLab shows this, and not the message


def junit(report: Contents) -> str:
    """One test case for the verdict, which fails unless it is PASS, and one for each of its rules."""
    ending = None if report.verdict == PASS else "failure"
    cases = [_TestCase("verdict", ending, str(report.verdict), plain_text(report))]
    cases += [_test_case(rule) for rule in wording.all_rules(report)]
    endings = [case.ending for case in cases]
    totals = {"tests": str(len(cases)), "failures": str(endings.count("failure")), "errors": "0"}
    root = ElementTree.Element("testsuites", {"name": "ulib"} | totals)
    about = {"name": report.title, "skipped": str(endings.count("skipped"))}
    suite = ElementTree.SubElement(root, "testsuite", about | totals)
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in flat({"subject": report.subject or None, **report.provenance}):
        ElementTree.SubElement(properties, "property", name=name, value=value)
    for case in cases:
        element = ElementTree.SubElement(suite, "testcase", classname=report.title, name=case.name)
        if case.ending:
            ElementTree.SubElement(element, case.ending, message=case.message).text = case.text
    ElementTree.indent(root)
    return _NOT_XML.sub("\ufffd", ElementTree.tostring(root, "utf-8", xml_declaration=True).decode()) + "\n"


def _test_case(rule: Rule) -> _TestCase:
    ending = {MET: None, FAILED: "failure"}.get(rule.outcome, "skipped")
    message = f"{rule.question} {wording.answer(rule)}. {wording.comparison(rule)}"
    text = "\n".join(line for line in (message, rule.reason, rule.remedy) if line)
    return _TestCase(rule.rule, ending, message, text)


def _other_verdicts(report: Contents) -> list[str]:
    others = [f"{label(name)} gets {verdict}" for name, verdict in report.verdicts.items()][1:]
    return [f"In the same audit, {'; '.join(others)}."] if others else []


def _listed(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_sentence(line)}" for line in lines)


def _sentence(sentence: str) -> str:
    """`sentence` as Markdown, in which only code is markup."""
    pieces = wording.CODE.split(" ".join(sentence.split()))  # text and code by turns
    line = "".join(
        f"`{piece}`" if number % 2 else re.sub(r"\S+", lambda word: markdown_text(word[0]), piece)
        for number, piece in enumerate(pieces)
    )
    # A user's name may start the line, where more signs are markup.
    return re.sub(r"^(\d*)([#>+=-]|[.)](?=\s))", r"\1\\\2", line)
