"""Offline replay: runs the routing policies on recorded or simulated votes."""
