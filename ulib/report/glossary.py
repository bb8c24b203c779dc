"""The project's terms, defined once, for the book's glossary and for every report that uses them."""

import re
from typing import NamedTuple


class Term(NamedTuple):
    """A term and its meaning. `spellings` is a pattern that finds it, where its name and plural would not."""

    name: str
    meaning: str
    spellings: str = ""

    @property
    def pattern(self) -> str:
        return rf"(?i)(?<!\w)(?:{self.spellings or re.escape(self.name) + 's?'})(?!\w)"


TERMS = (
    Term(
        "assurance",
        "A grade for how far the causal graph behind a verdict can be trusted, from A (best) to D. A: the "
        "user gave the equations by which the columns cause each other. B: several graphs give the same "
        "verdict, and the data support ours. C: only one graph was tried, or the data do not clearly "
        "support it. D: two graphs give opposite verdicts, or there is no graph.",
    ),
    Term(
        "attack",
        "A test that tries to tell, from a model's answers, which examples the model was trained on. The "
        "field calls this membership inference. An attack that succeeds on deleted examples shows a leak.",
        "attacks?|membership inference",
    ),
    Term(
        "AUC",
        "How well an attack tells two groups apart: the chance that it ranks a deleted example above one "
        "that was never trained on. 0.5 is a coin toss, and 1 is always right. A value well under 0.5 also "
        "gives the deleted examples away.",
    ),
    Term(
        "behavior space",
        "A map of a model's inputs. Two inputs are close if training on them would change the model in "
        "similar ways. The map shows which kinds of input a change to the model has disturbed.",
        "behavior[- ]space",
    ),
    Term(
        "blind attack",
        "An attack that never asks the audited model. If it succeeds, the two groups of examples differ in "
        "themselves, so telling them apart is no sign of a leak.",
        "blind(?: attacks?| guard)?",
    ),
    Term(
        "calibrated",
        "An attack is calibrated if it compares the model's confidence in an example with that of reference "
        "models. Then an example that is merely easy does not look remembered. This is unrelated to "
        "calibrated probabilities.",
        "(?:un)?calibrated",
    ),
    Term(
        "canary",
        "A made-up record or person that is planted in the training data, and later deleted. A model can "
        "know a canary only by remembering it.",
        "canary|canaries",
    ),
    Term(
        "cancellation",
        "Effects along different paths that point in opposite directions, so that their total looks small.",
        "cancellation|paths cancel",
    ),
    Term(
        "causal fuzzing",
        "A test of whether an attribute, such as smoking, still influences a model. It changes the "
        "attribute, lets the columns that it causes follow, and measures how far the model's output moves. "
        "That movement is the attribute's effect.",
    ),
    Term(
        "causal graph",
        "A diagram of which column causes which. An edge is an arrow from a cause to its effect, and a path "
        "is a chain of such arrows.",
        "(?:causal )?graphs?",
    ),
    Term(
        "confidence sequence",
        "A series of intervals that all hold at once, so that a test may stop once the answer is clear.",
    ),
    Term(
        "control",
        "A case whose right answer is known, such as the model before unlearning. If the audit cannot see "
        "the examples even there, then finding nothing in the audited model proves nothing.",
    ),
    Term(
        "counterfactual",
        "The row that would have been recorded for the same person, had one of its columns been different.",
    ),
    Term("coverage", "The share of a model's behavior space that lies near at least one test input."),
    Term(
        "decoy",
        "A made-up record that is drawn just as the canaries are, but is never trained on. A canary that "
        "was forgotten should look like any decoy.",
    ),
    Term(
        "editor",
        "A function that changes an image or a text, so that it looks as it would with other attributes.",
    ),
    Term(
        "efficacy",
        "How closely a model after unlearning behaves like one that was retrained.",
        "(?<!MIA )efficacy",
    ),
    Term(
        "epsilon",
        "Written ε. The measure of privacy loss in differential privacy. 0 means that nothing shows whether "
        "an example was trained on. At ε = 1, the model's answers can make a guess about it up to 2.7 times "
        "as sure, in odds.",
        "epsilon|ε",
    ),
    Term(
        "evidence",
        "In ulib, the arrays that every attack reads: what each model said about each example before and "
        "after unlearning, and whether it was trained on that example.",
        "(?-i:Evidence) files?|evidence\\.npz",
    ),
    Term(
        "exploratory",
        "A mark on a claim whose rule, or one of whose settings, was chosen after seeing earlier results. "
        "Such a claim is weaker evidence than one whose test was fixed beforehand.",
    ),
    Term(
        "exposure",
        "How far the model's confidence in one deleted example lies from what is expected of a model that "
        "never saw it, in standard deviations.",
    ),
    Term(
        "forget set",
        "The training examples that are to be removed from the model.",
        "forget sets?|listed records",
    ),
    Term(
        "frontier",
        "Those settings of a method that no other setting beats on both leak and accuracy.",
    ),
    Term(
        "Identity",
        "The method that does nothing. It shows what a complete failure to forget looks like.",
        "(?-i:Identity)",
    ),
    Term(
        "interval",
        "A 95% interval is the range of true values that fit a measurement, and is written in brackets after "
        "it, as in 0.52 [0.49, 0.55]. Such ranges hold the true value 95 times in 100.",
    ),
    Term(
        "landmark",
        "A shortcut for redrawing behavior space after a model is edited. Only a few inputs, the landmarks, "
        "are placed exactly. The other inputs are assumed to move as the landmarks near them did.",
    ),
    Term(
        "learning signal",
        "A vector that describes how a model learns one input, such as the gradient on that input. Inputs "
        "with similar learning signals lie close together in behavior space.",
    ),
    Term(
        "LiRA",
        "The likelihood-ratio attack. It learns from other models what confidence is usual for each "
        "example, and asks how unusual the audited model's confidence is.",
    ),
    Term(
        "mechanism",
        "An equation, fitted to the table, that says how a column follows from its causes.",
    ),
    Term("mediator", "A column through which another column has its effect."),
    Term("medoid", "The most typical member of a group: the one that lies closest to all the others."),
    Term("oracle", "The rule that says what a test should find if all is well."),
    Term(
        "p-value",
        "The chance of a result at least this striking if the model had forgotten perfectly. A small value "
        "is evidence of a leak. It does not say how large the leak is.",
        "p-values?|p(?= [=<≤])",
    ),
    Term(
        "placebo floor",
        "The effect that errors in the fitted equations would give by themselves. A leak must exceed this "
        "floor as well as the tolerance.",
    ),
    Term(
        "pooled",
        "Judged over all examples together. This needs far fewer trained models than judging each example "
        "on its own. A pool is one such group of examples.",
        "pooled|pools?",
    ),
    Term(
        "population attack",
        "An attack that holds every example to the same threshold of confidence, however easy or hard the "
        "example is. A per-example attack, such as LiRA or RULI, learns a threshold for each.",
    ),
    Term("probe", "One question to the model: a real row, with a new value for the attribute under test."),
    Term(
        "proxy",
        "A column from which the attribute under test can be predicted, so that it can stand in for it.",
        "proxy|proxies",
    ),
    Term(
        "pseudonym",
        "A number such as anon-7, which a saved report shows in place of a person's name.",
        r"pseudonyms?|anon-\d+",
    ),
    Term(
        "reference inputs",
        "A sample of the inputs that a model meets in real use. Coverage is measured on them.",
        "reference inputs?",
    ),
    Term(
        "reference model",
        "A model that is trained like the audited one, but without the data that was to be forgotten. It "
        "shows what a model that never saw that data would say.",
        "reference (?:models?|retrains?)|references",
    ),
    Term(
        "relearning",
        "A short further training on the retained examples only. If deleted examples come back, they were "
        "hidden and not removed.",
    ),
    Term(
        "retained examples",
        "The training examples that stay in the model. Together they are the retain set.",
        "retained (?:examples|records|data|set|rows|texts)|retain sets?",
    ),
    Term(
        "Retrain",
        "The method that trains a new model from the start without the deleted examples. It forgets "
        "perfectly, so it is also called exact unlearning.",
        "(?-i:Retrain)(?! (?:for|without|the|it|on|from)\\b)|exact (?:unlearning|retraining)",
    ),
    Term(
        "retrain gap",
        "How well an attack tells a model after unlearning from a retrained one, on the deleted examples.",
        "retrain[ _]gap",
    ),
    Term(
        "RMIA",
        "The robust membership inference attack. It compares the audited model's confidence in an example "
        "with other models' confidence, and ranks that ratio among those of unseen examples.",
    ),
    Term(
        "RULI",
        "Rectified Unlearning Evaluation Framework via Likelihood Inference: two attacks, called games. The "
        "privacy game tells deleted examples from unseen ones. The efficacy game tells a model after "
        "unlearning from one that never saw the example.",
        "RULI|(?:privacy|efficacy) games?",
    ),
    Term(
        "shadow model",
        "A copy of the model that the audit trains itself, so that it knows exactly which examples the copy "
        "saw and was asked to forget.",
        "shadow models?|shadows?",
    ),
    Term(
        "sham floor",
        "How far the score moves under an edit that leaves every attribute as it was, such as an edit there "
        "and back again. Only an effect well above this floor can count as a leak.",
    ),
    Term(
        "shift",
        "For a canary, how much more confident the model is in it than in the decoys, in standard deviations "
        "of the decoys. It is near 0 if the model does not know the canary.",
        "shifts?(?= of)|(?<=mean )shift|(?-i:Shift)",
    ),
    Term("signal", "The one number that is read from a model about an example, such as its confidence."),
    Term(
        "skill",
        "A measure of whether a model still works, where 1 is perfect. For a classifier or a regressor, it "
        "is the share of a constant answer's squared error that the model avoids. For a language model, it "
        "is the geometric mean of the probability that it gives to the right token.",
    ),
    Term(
        "standard metrics",
        "The numbers that papers on unlearning report. UA is the error on the forgotten examples. RA and "
        "TA are the accuracy on retained and on test examples. MIA efficacy is the share of forgotten "
        "examples that a simple membership inference attack (MIA) takes for unseen ones. The average gap is "
        "their mean distance from Retrain's values. They play no part in the verdict.",
    ),
    Term("subspace", "A cluster in behavior space: a group of inputs that the model treats alike."),
    Term(
        "target",
        "In an audit of examples, an example that the attack makes a guess about. In causal fuzzing, the "
        "attribute that the model should have forgotten.",
    ),
    Term("test suite", "A set of inputs on which a model is checked. Each of those inputs is one test."),
    Term(
        "tolerance",
        "In causal fuzzing, the largest effect that still passes. The effect is the average change in the "
        "model's score, such as a predicted probability, when the attribute under test changes.",
    ),
    Term(
        "TPR at 1% FPR",
        "The share of deleted examples that an attack catches (its true-positive rate) when it may wrongly "
        "accuse 1% of unseen examples (its false-positive rate). Guessing catches 1%.",
        r"TPR(?: at [\d.]+% FPR)?|FPR",
    ),
    Term(
        "trace remaining",
        "Training on an example raises the model's confidence in it. That rise is its trace. The trace "
        "remaining is the rise that is left after unlearning, as a share of the rise without unlearning. "
        "0% is forgotten, and 100% is untouched.",
        "trace(?: remaining)?",
    ),
    Term(
        "unlearning",
        "Changing a trained model so that it behaves as if some of its training data had never been used.",
    ),
    Term(
        "unseen examples",
        "Examples that the model was never trained on. Deleted examples should look just like them.",
        "unseen (?:examples?|ones|records?|texts?|rows?)",
    ),
    Term(
        "update leakage",
        "What someone learns by comparing a model before and after a deletion. Even retraining gives this "
        "away, because the information is in the old model. The verdict is about the new model alone.",
        "update[ _]leak(?:age)?",
    ),
    Term(
        "verdict",
        "The outcome of a test. LEAK means that it found clear signs of what should be gone. PASS means that "
        "any such signs are under a stated limit, and that the test could have found them. Anything else is "
        "INCONCLUSIVE.",
    ),
    Term(
        "view",
        "One way of looking for what a model remembers: at the input itself, at slightly changed copies of "
        "it, after a little more training, or with the weights rounded. A method can hide an example from "
        "one view and not from another.",
    ),
    Term(
        "vulnerability",
        "How far training on an example raises a model's confidence in it, in standard deviations. A "
        "vulnerable example is one that models memorise. A protected one gets the same answer whether or "
        "not it was trained on.",
    ),
)


def terms_in(text: str) -> list[Term]:
    """The terms that `text` uses, in alphabetical order."""
    return [term for term in TERMS if re.search(term.pattern, text)]
