"""Fuses four classifiers of handwritten digits, scores the fusions, and serves a decision from a file."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ccce


def main():
    ccce.show_config()
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    members = [
        ("forest", RandomForestClassifier()),
        ("logistic", make_pipeline(StandardScaler(), LogisticRegression())),
        ("neighbours", KNeighborsClassifier()),
        ("bayes", GaussianNB()),
    ]
    ensemble = ccce.EnsembleClassifier(members, random_state=0).fit(X_train, y_train)

    # Other combiners can learn from the same out-of-fold outputs, without fitting the members again.
    average = ccce.FixedRule().fit(ensemble.oof_profiles_, y_train)
    published = ccce.CCCE(random_state=0).fit(ensemble.oof_profiles_, y_train)
    profiles = ensemble.transform(X_test)
    answers = {name: member.predict_proba(X_test) for name, member in ensemble.named_estimators_.items()}
    answers["fused: plain average"] = average.predict_proba(profiles)
    answers["fused: CCCE (the paper's)"] = published.predict_proba(profiles)
    answers["fused: SoftCCCE (default)"] = ensemble.predict_proba(X_test)

    print(f"\n{f'Digits, {len(y_test)} held-out rows':<28}{'accuracy':>10}{'log loss':>10}")
    for name, answer in answers.items():
        accuracy = accuracy_score(y_test, answer.argmax(axis=1))
        print(f"{name:<28}{accuracy:>10.2%}{log_loss(y_test, answer):>10.3f}")

    # The policy defers its least sure rows, to keep the error among the rest under 2%.
    policy = ccce.DecisionPolicy(ccce.SoftCCCE(random_state=0), max_error=0.02)
    policy.fit(
        dict(zip(ensemble.named_estimators_, ensemble.oof_profiles_.swapaxes(0, 1), strict=True)), y_train
    )
    with tempfile.TemporaryDirectory() as folder:
        policy.save(Path(folder, "digits.ccce"))
        scorer = ccce.load(Path(folder, "digits.ccce"))
    deferred, wrong = scorer.defers(profiles), scorer.predict(profiles) != y_test
    print(f"\nSaved with a promise of at most {policy.max_error:.0%} errors, and loaded again:")
    print(
        f"it answers {1 - deferred.mean():.1%} of these rows, and {wrong[~deferred].mean():.1%} of its "
        "answers are wrong."
    )
    print(f"\nAsked about a {y_test[0]}:")
    print(scorer.explain(profiles[:1]))
    action = "ask a person" if deferred[0] else "accept it"
    print(f"\nDecision: {scorer.predict_one(profiles[0])}, and {action}.")


if __name__ == "__main__":
    main()
