"""Triage on a running Label Studio project."""
