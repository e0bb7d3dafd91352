"""Fuses four classifiers of handwritten digits, and scores them and their fusions on held-out rows."""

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

    with tempfile.TemporaryDirectory() as folder:
        ensemble.combiner_.save(Path(folder, "digits.ccce"))
        scorer = ccce.load(Path(folder, "digits.ccce"))
    print(f"\nSaved, loaded again, and asked about a {y_test[0]}:")
    print(scorer.explain(profiles[:1]))


if __name__ == "__main__":
    main()
