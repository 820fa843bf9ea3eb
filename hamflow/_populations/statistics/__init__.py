"""Principal components and permutation tests, and the covariates that they use."""
