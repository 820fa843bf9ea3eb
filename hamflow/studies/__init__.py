"""Measurements that compare methods. They return tables; `hf.plot` draws them."""

from ._integrators import IntegratorStudy, integrators

__all__ = ["IntegratorStudy", "integrators"]
