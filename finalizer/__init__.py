"""Who pays and how much: outcomes, estimates, prices, keys, budgets and the ledger."""
