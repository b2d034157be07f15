from .driver import apply_rules
from .patch import Patch
from .patterns import Pattern, Rule, const, one_of, op, rule

__all__ = ["Patch", "Pattern", "Rule", "apply_rules", "const", "one_of", "op", "rule"]
