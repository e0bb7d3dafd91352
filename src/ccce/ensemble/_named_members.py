"""Parameters that reach an ensemble's members by name."""

from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from ccce._utils.estimators import HoldsEstimators, named_pairs


class NamedMembers(HoldsEstimators, BaseEstimator):
    """An estimator whose parameter `estimators` is a list of (name, estimator)."""

    estimators: Any

    @property
    def named_estimators(self) -> Bunch:
        """The members as they were given, by name."""
        return Bunch(**dict(named_pairs(self.estimators)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; with `deep`, also each member by name and its own as ``name__parameter``."""
        params = super().get_params(deep)
        for name, member in named_pairs(self.estimators) if deep else ():
            params.setdefault(name, member)
            if hasattr(member, "get_params") and not isinstance(member, type):
                params |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, members by name, and theirs as ``name__parameter``."""
        self.estimators = params.pop("estimators", self.estimators)
        pairs = named_pairs(self.estimators)
        replaced = {name for name, _ in pairs if name in params} - self.get_params(deep=False).keys()
        if replaced:
            self.estimators = [(name, params.pop(name) if name in replaced else old) for name, old in pairs]
        return super().set_params(**params)
