"""The tables, and everything that reads or writes them.

Write transactions run one at a time across all workers and hosts, so a budget is checked and held in one step, nothing
deadlocks, and receipts are numbered in commit order. Every write can be repeated, so a lost acknowledgement is retried.
"""
