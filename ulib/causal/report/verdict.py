"""From a result to its report."""

from ulib.causal.report import caveats, estimates, figures, input_figures, summary
from ulib.causal.report.rules import rules_of
from ulib.causal.result import FuzzResult
from ulib.report import Report, verdict_of
from ulib.report.verdict import distinct


def leakage_report(result: FuzzResult) -> Report:
    rules = rules_of(result)
    verdict = verdict_of(rules)
    found = {
        "queries": result.queries,
        "assurance": caveats.assurance(result)[0],
        "falsification": result.falsification,
        "score_spread": result.spread,
    }
    report = Report.from_rules(
        rules,
        title=f"Causal fuzzing of {result.target}",
        subject=result.subject,
        summary=summary.paragraph(result, verdict),
        table=estimates.estimates(result),
        findings=summary.findings(result, verdict),
        advice={verdict: summary.advice(result, verdict)},
        details=estimates.details(result),
        assumptions=summary.assumptions(result),
        procedure=summary.procedure(result),
        notes=caveats.notes(result),
        pictures=[*figures.pictures(result), *input_figures.pictures(result)],
        parameters=result.parameters,
        provenance=found | result.provenance,
    )
    report.reasons = distinct([result.failure, summary.headline(result, verdict), *report.reasons])
    return report
